"""The ``convert`` command: a copy of a labelled folder in another format."""

import dataclasses
import logging
from pathlib import Path

from ..data.formats import WRITERS, Options, mapping, read_dataset
from ..data.formats.folders import walk
from ..data.formats.writing import plan_images, prepare_for_dataset
from ..data.records import Dataset
from ..data.selection import ALL_CLASSES, ClassSelection
from ..data.summary import log_problems, summarise
from ..errors import OrientError
from ..files import OutputError, Record, explaining_failure, may_overwrite, prepare, writing_folder
from ..files.staging import stage_in

logger = logging.getLogger(__name__)

_MAIN_SPLITS = ("train", "val", "test")


def convert(
    path: Path, to: str, output: Path, options: Options, selection: ClassSelection = ALL_CLASSES
) -> None:
    """Write labels and copies of the images into `output`, in place of any earlier copy."""
    if to in mapping.DRIVERS:
        file = output if output.suffix.lower() == f".{to}" else output / f"labels.{to}"
        return _to_map(path, to, file, options, selection)
    source, output = path.resolve(), output.resolve()
    if output.is_relative_to(source) or source.is_relative_to(output):
        raise OrientError(f"{output} is, holds or lies in the input: choose another --output")
    used = prepare_for_dataset(output)
    dataset = selection.applied(read_dataset(path, options=options).with_images())
    log_problems(dataset.problems)
    dataset, notes = _without_repeats(dataset)
    for scene in dataset.scenes if used else ():
        if scene.image.resolve().is_relative_to(output):
            raise OrientError(f"{output} holds the input {scene.image}: choose another --output")
    dataset, on_images = plan_images(dataset, to)
    with writing_folder(output) as root:
        notes += WRITERS[to].write(dataset, root) + on_images
    if used and (others := sorted(set(walk(output)) - set(Record(output).files()))):
        notes.append(f"{len(others)} other files are still in the folder, such as {others[0]}.")
    if count := sum(bool(scene.area) for scene in dataset.scenes):
        notes.append(f"{count} images are labelled only in part, which {to} cannot say.")
    for note in notes:
        logger.warning("%s", note)
    scenes = dataset.scenes
    objects = sum(len(scene.quads) for scene in scenes)
    logger.info(
        "Wrote %d images and %d objects to %s, as %s. Each object is four corners, a class and "
        "any 'difficult' flag; longer polygons became rectangles. Other attributes are not kept.",
        *(len(scenes), objects, output, WRITERS[to].NAME),
    )
    return None


def _to_map(path: Path, to: str, file: Path, options: Options, selection: ClassSelection) -> None:
    """The file is the user's own labels from then on, so it gets no checksum."""
    if file.exists() and not may_overwrite():
        raise OutputError(f"{file} exists: choose another output, or replace it with --overwrite")
    prepare(file)
    dataset = selection.applied(read_dataset(path, options=options).with_images())
    log_problems(dataset.problems)
    with explaining_failure(file), stage_in(file.parent) as stage:
        mapping.write(dataset, stage / file.name, to)
        (stage / file.name).replace(file)
    logger.info("Wrote %d objects to %s", summarise(dataset)["objects"], file)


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
