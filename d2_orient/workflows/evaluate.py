"""The ``evaluate`` command: scoring any detector's Task 1 files."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..data.classes import class_key
from ..data.formats import Options, survey_dataset
from ..data.formats.folders import name_key, split_name
from ..data.records import Dataset, Scene
from ..data.selection import ALL_CLASSES, ClassSelection
from ..data.summary import log_problems
from ..errors import DataError
from ..evaluation import task1
from ..evaluation.report import write_report
from ..evaluation.scoring import Matches, PolygonDetections, describe, score
from ..files import prepare, write_json

logger = logging.getLogger(__name__)


def evaluate(
    labels: Path,
    detections: Path,
    options: Options | None = None,
    split: str | None = None,
    json_file: Path | None = None,
    report: Path | None = None,
    selection: ClassSelection = ALL_CLASSES,
) -> dict[str, Any]:
    """Log and return the scores. Without a `split`, it is the one that holds the images named.

    The `selection` renames the labels' classes, and keeps those of the detections that it names.
    """
    page = report / "report.html" if report else None
    prepare(json_file, page)
    dataset = survey_dataset(labels, options=options, need_images=False).whole()
    dataset = selection.applied(dataset)
    log_problems(dataset.problems)
    files = task1.read_all(detections)
    files = [file for file in files if ClassSelection(selection.keep).new_name(file.class_name)]
    classes, indices = _classes(dataset.classes, files)
    found = task1.by_image(files, indices)
    _refuse_strangers(dataset, files, found)
    split = _split(dataset, split, found)
    scenes = [scene for scene in dataset.splits[split] if scene.labelled]
    if not any((scene.difficult == 0).any() for scene in scenes):
        raise DataError(f"{labels} has no object to score in its {split} split")
    named, by_path = _by_name(scenes), dict[str, PolygonDetections]()
    for name, own in found.items():
        if scene := named.get(name_key(name)):
            if (earlier := by_path.get(str(scene.image))) is not None:  # the name, spelled anew
                own = PolygonDetections(*map(np.concatenate, zip(earlier, own, strict=True)))
            by_path[str(scene.image)] = own
    if others := sum(name_key(name) not in named for name in found):
        logger.warning("Detections on %d images that %s does not label are left out", others, split)
    matches = Matches(scenes, by_path, classes)
    scores = score(matches)
    title = labels.resolve().name + (f" {split}" if len(dataset.splits) > 1 else "")
    logger.info("%s", describe(title, scores))
    if json_file:
        write_json(json_file, scores)
    if page:
        write_report(page, title, matches, scores)
        logger.info("The report is %s", page)
    return scores


def _classes(known: Sequence[str], files: list[task1.Task1File]) -> tuple[list[str], list[int]]:
    """The labels' classes and then the files' other ones, and the index of each file's."""
    classes, indices = list(known), list[int]()
    positions = {class_key(name): position for position, name in enumerate(classes)}
    for file in files:
        index = positions.setdefault(class_key(file.class_name), len(classes))
        if index == len(classes):
            classes.append(file.class_name)
            if file.images:
                logger.warning("%s is not scored: the labels' classes are %s", file.path, known)
        if index in indices:
            raise DataError(f"{files[indices.index(index)].path} and {file.path} hold one class")
        indices.append(index)
    return classes, indices


def _by_name(scenes: Sequence[Scene]) -> dict[str, Scene]:
    """By the scene's name, and by its file's if no other scene has that too."""
    counts = Counter(name_key(scene.image.name) for scene in scenes)
    named = {name_key(s.image.name): s for s in scenes if counts[name_key(s.image.name)] == 1}
    return named | {name_key(scene.name): scene for scene in scenes}


def _refuse_strangers(
    dataset: Dataset, files: list[task1.Task1File], found: dict[str, PolygonDetections]
) -> None:
    known = {name for scenes in dataset.splits.values() for name in _by_name(scenes)}
    known |= {name_key(problem.file.stem) for problem in dataset.problems}
    if strangers := {name for name in found if name_key(name) not in known}:
        file = next(file for file in files if strangers.intersection(file.images))
        name, line = next(x for x in zip(file.images, file.lines, strict=True) if x[0] in strangers)
        tile = name_key(name.partition("__")[0]) in known
        hint = "; it looks like a tile, so merge the tiles' detections first" if tile else ""
        raise DataError(f"{file.path}:{line}: the labels have no image called {name!r}{hint}")


def _split(dataset: Dataset, chosen: str | None, found: dict[str, PolygonDetections]) -> str:
    labelled = {name: s for name, s in dataset.splits.items() if any(x.labelled for x in s)}
    if chosen:
        fitting = [name for name in labelled if name == split_name(chosen)]
    else:
        names = set(map(name_key, found))
        fitting = [name for name, scenes in labelled.items() if names <= _by_name(scenes).keys()]
        fitting = [name for name in fitting if name in ("train", "val", "test")] or fitting
        fitting = list(labelled) if len(labelled) == 1 else fitting
    if len(fitting) != 1:
        raise DataError(f"say which split to score, with --split: {' or '.join(labelled)}")
    return fitting[0]
