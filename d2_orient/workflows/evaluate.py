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
from ..data.summary import log_problems, table
from ..errors import DataError
from ..evaluation import task1
from ..evaluation.report import write_report
from ..evaluation.scoring import Matches, PolygonDetections, describe, score, side_by_side
from ..files import prepare, write_json

logger = logging.getLogger(__name__)


def evaluate(
    labels: Path,
    detections: Path | Sequence[Path],
    options: Options | None = None,
    split: str | None = None,
    json_file: Path | None = None,
    report: Path | None = None,
    selection: ClassSelection = ALL_CLASSES,
) -> dict[str, Any]:
    """Log and return the scores. Without a `split`, it is the one that holds the images named.

    Those of several folders of `detections` are under each one's name.
    The `selection` renames the labels' classes, and keeps those of the detections that it names.
    """
    page = report / "report.html" if report else None
    prepare(json_file, page)
    dataset = survey_dataset(labels, options=options, need_images=False).whole()
    dataset = selection.applied(dataset)
    log_problems(dataset.problems)
    folders = [detections] if isinstance(detections, Path) else list(dict.fromkeys(detections))
    names = [folder.resolve().name for folder in folders]
    names = names if len(set(names)) == len(names) else list(map(str, folders))
    title, runs = "", {}
    for name, folder in zip(names, folders, strict=True):
        split, matches = _matches(dataset, labels, folder, split, selection)
        runs[name] = matches, score(matches) | _coverage(matches, folder)
        title = labels.resolve().name + (f" {split}" if len(dataset.splits) > 1 else "")
        logger.info("%s", describe(f"{name} on {title}" if names[1:] else title, runs[name][1]))
    results = {name: scores for name, (_, scores) in runs.items()}
    if names[1:]:
        logger.info("%s", table(side_by_side(results)))
    result = results if names[1:] else results[names[0]]
    if json_file:
        write_json(json_file, result)
    if page:
        write_report(page, title, runs)
        logger.info("The report is %s", page)
    return result


def _matches(
    dataset: Dataset, labels: Path, detections: Path, split: str | None, selection: ClassSelection
) -> tuple[str, Matches]:
    """The split that a folder of detections is scored on, and its matches there."""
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
    return split, Matches(scenes, by_path, classes)


def _coverage(matches: Matches, detections: Path) -> dict[str, int]:
    """Task 1 files cannot tell an image that was not searched from one where nothing was found."""
    shown = np.unique(matches.truths.images[~matches.difficult])
    if count := len(np.setdiff1d(shown, matches.found.images)):
        logger.warning(
            "%s covers only some of the images: %d of the %d that show objects have no detection, "
            "and their objects count as missed",
            *(detections, count, len(shown)),
        )
    return {"images_without_detections": count} if count else {}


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
