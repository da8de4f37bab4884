"""The ``convert`` command: a copy of a labelled folder in another format."""

import dataclasses
import logging
from pathlib import Path

from ..data.formats import WRITERS, Options, read_dataset
from ..data.records import Dataset
from ..data.summary import log_problems
from ..errors import OrientError
from ..files import staged

logger = logging.getLogger(__name__)

_MAIN_SPLITS = ("train", "val", "test")


def convert(path: Path, to: str, output: Path, options: Options) -> None:
    """Write labels and copies of the images into `output`, which must be new or empty."""
    output = output.resolve()
    if output.is_relative_to(path.resolve()):
        raise OrientError(f"{output} is or lies in the input folder: choose another --output")
    if output.exists() and (output.is_file() or any(output.iterdir())):
        raise OrientError(f"{output} is not empty: choose a new folder for --output")
    dataset = read_dataset(path, options=options).with_images()
    log_problems(dataset.problems)
    dataset, notes = _without_repeats(dataset)
    with staged(output) as root:
        root.mkdir()
        notes += WRITERS[to].write(dataset, root)
    for note in notes:
        logger.warning("%s", note)
    scenes = dataset.scenes
    objects = sum(len(scene.quads) for scene in scenes)
    logger.info(
        "Wrote %d images and %d objects to %s, as %s. Each object is four corners, a class and "
        "any 'difficult' flag; longer polygons became rectangles. Other attributes are not kept.",
        *(len(scenes), objects, output, WRITERS[to].NAME),
    )


def _without_repeats(dataset: Dataset) -> tuple[Dataset, list[str]]:
    """Drop empty splits, and those like ``trainval`` that only list the images of others again."""
    main = {scene.image for name in _MAIN_SPLITS for scene in dataset.splits.get(name, ())}
    splits, notes = {}, []
    for name, scenes in dataset.splits.items():
        if scenes and (name in _MAIN_SPLITS or any(scene.image not in main for scene in scenes)):
            splits[name] = scenes
        elif scenes:
            notes.append(f"The split {name} is not written: its images are all in others.")
    return dataclasses.replace(dataset, splits=splits), notes
