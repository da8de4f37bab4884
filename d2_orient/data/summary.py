"""What a data set holds and what is wrong with it, as values and as text."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.cells import cell_len

from .. import geometry
from .copies import copies_across_splits
from .records import Dataset, Problem, Scene

logger = logging.getLogger(__name__)

_PERCENTILES = {"min": 0, "p5": 5, "median": 50, "p95": 95, "max": 100}
_PLACES_SHOWN = 3


def boxes_of(scenes: Sequence[Scene]) -> np.ndarray:
    """``[N, 5]``: the boxes of all objects."""
    quads = np.concatenate([np.empty((0, 4, 2)), *(scene.quads for scene in scenes)])
    return geometry.polygons_to_boxes(torch.from_numpy(quads)).numpy()


def _classes_of(scenes: Sequence[Scene]) -> np.ndarray:
    return np.concatenate([np.empty(0, np.int64), *(scene.classes for scene in scenes)])


def _counts(scenes: Sequence[Scene], classes: Sequence[str]) -> dict[str, Any]:
    counts = np.bincount(_classes_of(scenes), minlength=len(classes)).tolist()
    return {
        "images": len({scene.image for scene in scenes}),
        "objects": sum(counts),
        "classes": dict(zip(classes, counts, strict=True)),
    }


def _shapes(boxes: np.ndarray) -> dict[str, dict[str, float]]:
    length, width = boxes[boxes[:, 3] > 1e-6, 2:4].T
    measures = {"length": length, "width": width, "aspect": length / width}
    return {
        name: {key: float(np.percentile(values, p)) for key, p in _PERCENTILES.items()}
        for name, values in measures.items()
        if len(values)
    }


def summarise(dataset: Dataset) -> dict[str, Any]:
    """Counts by class and split, and the spread of sizes in px and of aspect ratios."""
    dataset, _ = dataset.without_ignored()
    scenes, classes = dataset.scenes, dataset.classes
    boxes, labels = boxes_of(scenes), _classes_of(scenes)
    return {
        "format": dataset.format,
        **_counts(scenes, classes),
        "difficult": dataset.difficult_objects,
        "rotated": int((abs((boxes[:, 4] + 45) % 90 - 45) > 0.01).sum()),
        "splits": {name: _counts(split, classes) for name, split in dataset.splits.items()},
        "shapes": _shapes(boxes),
        "shapes_by_class": {name: _shapes(boxes[labels == i]) for i, name in enumerate(classes)},
    }


def all_problems(dataset: Dataset) -> list[Problem]:
    """Those met in reading, and images that several splits share."""
    return dataset.problems + copies_across_splits(dataset)


def table(rows: Sequence[Sequence[object]]) -> str:
    """Rows as columns of text: the first set left, the others right."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        lines.append("  ".join([row[0] + gaps[0], *map(str.__add__, gaps[1:], row[1:])]).rstrip())
    return "\n".join(lines)


def describe(summary: dict[str, Any], path: str | Path) -> str:
    """A `summarise` result as text."""

    def spreads(shapes: dict[str, dict[str, float]]) -> list[str]:
        return [
            "{median:.{0}f} ({p5:.{0}f}-{p95:.{0}f})".format(digits, **shapes[key])
            if shapes
            else ""
            for key, digits in (("length", 0), ("width", 0), ("aspect", 1))
        ]

    splits = summary["splits"].values()
    rows = [["", *summary["splits"], "length, px", "width, px", "aspect"]]
    rows += [
        [name, *(split["classes"][name] for split in splits), *spreads(shapes)]
        for name, shapes in summary["shapes_by_class"].items()
    ]
    rows.append(["all objects", *(s["objects"] for s in splits), *spreads(summary["shapes"])])
    rows.append(["images", *(split["images"] for split in splits), "", "", ""])
    return (
        f"{path}, read as {summary['format']}: {summary['images']} images, "
        f"{summary['objects']} objects, {summary['difficult']} of them difficult\n"
        f"{table(rows)}\nSizes are medians, with the 5th to 95th percentile."
        + (" No object is rotated." if summary["objects"] and not summary["rotated"] else "")
    )


def by_kind(problems: Sequence[Problem]) -> dict[str, list[str]]:
    """The places of each kind of problem."""
    places = defaultdict(list)
    for problem in problems:
        places[problem.kind].append(problem.place)
    return places


def log_summary(dataset: Dataset, path: str | Path) -> None:
    """Log the summary, and each kind of problem with its count and first places."""
    if logger.isEnabledFor(logging.INFO):
        logger.info("%s", describe(summarise(dataset), path))
    log_problems(all_problems(dataset))


def log_problems(problems: Sequence[Problem]) -> None:
    """Log each kind of problem with its count and first places."""
    for kind, found in by_kind(problems).items():
        more = ", ... (`d2-orient check` lists all)" if len(found) > _PLACES_SHOWN else ""
        logger.warning("%d x %s: %s%s", len(found), kind, ", ".join(found[:_PLACES_SHOWN]), more)
