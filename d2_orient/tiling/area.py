"""A part of a scene, such as the one that was labelled, and reading only that part."""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from .resampling import Pixels

_FINEST_STEP, _MOST_CELLS = 8, 4096  # px, and along a side

Bounds = tuple[int, int, int, int]  # x0, y0, x1, y1


@dataclass(frozen=True, eq=False)
class Area:
    """Some cells of a grid over a scene. Beyond the scene, its edge cells run on."""

    cells: np.ndarray  # [rows, columns] of bool
    step: float  # px

    @classmethod
    def empty(cls, height: int, width: int, step: int = _FINEST_STEP) -> "Area":
        """No part of a scene of this size, in cells of at least `step` px."""
        step = max(step, math.ceil(max(height, width) / _MOST_CELLS))
        return cls(np.zeros((-(-height // step), -(-width // step)), bool), step)

    def of(self, cells: np.ndarray) -> "Area":
        """Other cells of the same grid."""
        return Area(cells.astype(bool), self.step)

    def plus(self, polygons: Iterable[Sequence[np.ndarray]]) -> "Area":
        """With the cells under these polygons, each of which is its outline and any holes."""
        cells = self.cells.astype(np.uint8)
        for rings in polygons:
            points = [np.round((ring / self.step - 0.5).clip(-1e6, 1e6) * 16) for ring in rings]
            cv2.fillPoly(cells, [ring.astype(np.int32) for ring in points], 1, shift=4)
        return self.of(cells)

    def grown(self, margin: float) -> "Area":
        """With all that lies within `margin` px in x and y."""
        side = 2 * math.ceil(margin / self.step) + 1
        return self.of(cv2.dilate(self.cells.view(np.uint8), np.ones((side, side), np.uint8)))

    def scaled(self, factor: float) -> "Area":
        """The same part of an image resized by `factor`."""
        return Area(self.cells, self.step * factor)

    @functools.cached_property
    def size(self) -> float:
        """In square px."""
        return np.count_nonzero(self.cells) * self.step**2

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Which of the ``[..., 2]`` points lie in it."""
        cells = (points // self.step).clip(0, np.array(self.cells.shape[::-1]) - 1).astype(int)
        return self.cells[cells[..., 1], cells[..., 0]]

    def within(self, x0: float, y0: float, x1: float, y1: float) -> Bounds | None:
        """The bounds of its part in a rectangle, if it has one."""
        left, top = int(x0 // self.step), int(y0 // self.step)
        part = self.cells[top : math.ceil(y1 / self.step), left : math.ceil(x1 / self.step)]
        if not part.any():
            return None
        x, y, width, height = cv2.boundingRect(part.astype(np.uint8))
        edges = np.array([left + x, top + y, left + x + width, top + y + height]) * self.step
        low, high = np.maximum(edges[:2], (x0, y0)), np.minimum(np.ceil(edges[2:]), (x1, y1))
        return int(low[0]), int(low[1]), int(high[0]), int(high[1])

    def any_point(self, rng: np.random.Generator) -> np.ndarray:
        """A random (x, y) in it."""
        row = self._by_row.searchsorted(rng.integers(self._by_row[-1]), "right")
        return (np.array([rng.choice(np.flatnonzero(self.cells[row])), row]) + 0.5) * self.step

    @functools.cached_property
    def _by_row(self) -> np.ndarray:
        return self.cells.sum(1).cumsum()


class Within:
    """An image of which only an `area` is ever read. The rest has one colour."""

    def __init__(self, image: Pixels, area: Area, fill: np.ndarray) -> None:
        """`fill` has the image's type."""
        self.image, self.area, self.fill = image, area, fill
        self.shape = image.shape

    def __getitem__(self, index: Any) -> np.ndarray:
        (y0, y1, _), (x0, x1, _) = map(slice.indices, index, self.shape)
        bounds = self.area.within(x0, y0, x1, y1)
        if bounds == (x0, y0, x1, y1):
            return self.image[index]
        pixels = np.empty((y1 - y0, x1 - x0, self.shape[2]), self.fill.dtype)
        pixels[0] = self.fill
        pixels[1:] = pixels[0]
        if bounds and bounds[0] < bounds[2] and bounds[1] < bounds[3]:
            left, top, right, bottom = bounds
            pixels[top - y0 : bottom - y0, left - x0 : right - x0] = self.image[
                top:bottom, left:right
            ]
        return pixels
