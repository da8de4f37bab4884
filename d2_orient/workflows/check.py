"""The ``check`` command: what a labelled folder holds, and what is wrong with it."""

import logging
from pathlib import Path
from typing import Any

from ..data.formats import Options, survey_dataset
from ..data.leaks import leaks_across_splits
from ..data.rasters import open_raster
from ..data.records import Dataset, Problem, Scene
from ..data.selection import ALL_CLASSES, ClassSelection
from ..data.summary import all_problems, by_kind, describe, summarise
from ..errors import ImageError
from ..evaluation.drawing import draw_scene, save_picture
from ..files import prepare, safe_name, write_json

logger = logging.getLogger(__name__)

_PREVIEWS = 16  # for each split


def check(
    path: Path,
    options: Options,
    json_file: Path | None = None,
    preview: Path | None = None,
    selection: ClassSelection = ALL_CLASSES,
) -> dict[str, Any]:
    """Log and return the summary with every problem. Under ``errors`` are the unreadable files."""
    prepare(json_file)
    dataset = selection.applied(survey_dataset(path, options=options))
    dataset.errors += [scene.damage for scene in dataset.scenes if scene.damage]
    summary, problems = summarise(dataset), all_problems(dataset)
    problems += leaks_across_splits(dataset)
    logger.info("%s", describe(summary, path))
    for kind, places in by_kind(problems).items():
        logger.info("\n%d x %s:\n  %s", len(places), kind, "\n  ".join(places))
    if summary["objects"] and not (problems or dataset.errors):
        logger.info("No problems found.")
    if preview:
        _draw(dataset, problems, preview)
    summary["problems"] = [p._asdict() | {"file": str(p.file)} for p in problems]
    summary["errors"] = dataset.errors
    if json_file:
        write_json(json_file, summary)
    return summary


def _draw(dataset: Dataset, problems: list[Problem], folder: Path) -> None:
    suspects = {problem.file.stem for problem in problems}
    chosen = {
        scene.image: (split, scene)
        for split, scenes in reversed(dataset.splits.items())
        for scene in _telling([scene for scene in scenes if scene.has_image], suspects)
    }
    pictures = [folder / safe_name(f"{split}_{scene.name}.png") for split, scene in chosen.values()]
    prepare(*pictures)
    for picture, (_, scene) in zip(pictures, chosen.values(), strict=True):
        try:
            save_picture(picture, draw_scene(open_raster(scene.image), scene, dataset.classes))
        except ImageError as error:
            dataset.errors.append(str(error))
    logger.info("\n%d previews are in %s", len(chosen), folder)


def _telling(scenes: list[Scene], suspects: set[str]) -> list[Scene]:
    """A few scenes: some with problems, one of each class, and the rest evenly spaced."""
    first_of_class = {label: s for s in reversed(scenes) for label in s.classes.tolist()}
    chosen = [scene for scene in scenes if scene.image.stem in suspects][: _PREVIEWS // 2]
    chosen += first_of_class.values()
    chosen += scenes[:: max(1, len(scenes) // _PREVIEWS)]
    return list({scene.image: scene for scene in chosen}.values())[
        : _PREVIEWS + len(first_of_class)
    ]
