"""From the shapes that labelling tools draw to quadrilaterals."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from pycocotools import mask as coco_masks

from ... import geometry
from ..classes import class_key
from ..records import Problem
from .listing import Entry, Label, Listing

_LARGEST_MASK = 1 << 28  # pixels
# Those of a pixel. Its corners would stick out of a slanting edge, and make the box too large.
_MIDDLES_OF_SIDES = np.array([[0.5, 0], [1, 0.5], [0.5, 1], [0, 0.5]])
_ORDERS = np.array([[0, 1, 2, 3], [0, 1, 3, 2], [0, 2, 1, 3]])  # the three ways round four corners


def upright_box(x0: float, y0: float, x1: float, y1: float, clockwise: float = 0.0) -> list[float]:
    """The box with these opposite corners, then turned about its centre by degrees."""
    return [(x0 + x1) / 2, (y0 + y1) / 2, abs(x1 - x0), abs(y1 - y0), -clockwise]


def quad_of(points: np.ndarray) -> np.ndarray:
    """``[P, 2]`` points: themselves if they are four, and else their minimum-area rectangle."""
    if len(points) == 5 and (points[0] == points[4]).all():
        points = points[:4]
    if len(points) == 4:
        return points
    return cv2.boxPoints(cv2.minAreaRect((points - points[0]).astype(np.float32))) + points[0]


def mask_outline(mask: np.ndarray, x: float = 0, y: float = 0) -> list[float]:
    """The rectangle around the set pixels of a mask whose corner is at (x, y), if there are any."""
    pixels = cv2.findNonZero(np.ascontiguousarray(mask))
    if pixels is None:
        return []
    rim = cv2.convexHull(pixels).reshape(-1, 1, 2) + _MIDDLES_OF_SIDES
    return quad_of(rim.reshape(-1, 2) + np.array([x, y], float)).ravel().tolist()


def decoded_runs(counts: Any, height: int, width: int) -> np.ndarray:
    """The mask of COCO's run lengths, which go down the columns."""
    if not (min(height, width) > 0 and height * width <= _LARGEST_MASK):
        raise ValueError(f"a mask of {width} x {height} px")
    if isinstance(counts, str):
        return coco_masks.decode({"size": [height, width], "counts": counts})
    if min(counts) < 0 or sum(counts) != height * width:
        raise ValueError("the mask's run lengths do not add up to its size")
    return np.repeat((np.arange(len(counts)) % 2).astype(np.uint8), counts).reshape(width, -1).T


def joined(labels: Sequence[Label], groups: Sequence[object]) -> list[Label]:
    """Make one object of the polygons that share a class and a group other than None."""
    objects: dict[object, Label] = {}
    for index, (label, group) in enumerate(zip(labels, groups, strict=True)):
        key = index if group is None or len(label.outline) < 6 else (group, class_key(label.name))
        if first := objects.get(key):
            label = first._replace(outline=[*first.outline, *label.outline])
        objects[key] = label
    return list(objects.values())


def report_if_all_upright(entries: Sequence[Entry], source: Path, listing: Listing) -> None:
    """Some exports keep only the upright envelopes of boxes that were drawn turned."""
    outlines = (label.outline for entry in entries for label in entry.label_file.labels)
    has_labels = any(entry.label_file.labels for entry in entries)
    if has_labels and all(len(outline) == 5 and not outline[4] for outline in outlines):
        kind = "no object is rotated; if any was drawn so, export a format that keeps angles"
        listing.problems.append(Problem(kind, source))


def quads_of(outlines: Sequence[Sequence[float]], scales: np.ndarray) -> np.ndarray:
    """``[N, 4, 2]`` for outlines as `Label` has them, each first stretched by its two `scales`."""
    lengths = np.fromiter(map(len, outlines), int, len(outlines))
    quads = np.empty((len(outlines), 4, 2))
    corners, boxes = (np.flatnonzero(lengths == length).tolist() for length in (8, 5))
    quads[corners] = np.reshape([outlines[i] for i in corners], (-1, 4, 2))
    values = np.array([outlines[i] for i in boxes], np.float64).reshape(-1, 5)
    quads[boxes] = geometry.boxes_to_polygons(torch.from_numpy(values)).numpy()
    quads *= scales[:, None]
    for i in np.flatnonzero((lengths != 8) & (lengths != 5)).tolist():
        quads[i] = quad_of(np.reshape(outlines[i], (-1, 2)) * scales[i])
    return quads


def untangled(quads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Quadrilaterals with bow-ties undone, and which of them were bow-ties."""
    polygons = torch.from_numpy(quads)
    turns = geometry.signed_area(polygons[:, [[0, 1, 2], [1, 2, 3], [2, 3, 0], [3, 0, 1]]])
    crossed = (((turns > 0).sum(1) == 2) & ((turns < 0).sum(1) == 2)).numpy()
    ways = quads[crossed][:, _ORDERS]
    largest = geometry.signed_area(torch.from_numpy(ways)).abs().argmax(1).numpy()
    quads = quads.copy()
    quads[crossed] = ways[np.arange(len(ways)), largest]
    return quads, crossed
