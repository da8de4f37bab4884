"""Several files on one pixel grid, read as one raster."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...tiling import Area
from ...tiling.resampling import UNIT_SQUARE
from .georeference import Georeference
from .opening import open_raster
from .raster import Layout, Raster

_OPEN_FILES = 128


class Tile(NamedTuple):
    """The header of a georeferenced file."""

    path: Path
    width: int
    height: int
    grid: Georeference

    def origin_in(self, other: "Tile") -> np.ndarray:
        """The pixel of a tile on the same grid at which this one starts."""
        return np.round(other.grid.to_pixels(self.grid.to_map(np.zeros(2)))).astype(int)


class Mosaic(Raster):
    """Where its tiles overlap, the first that has a value counts. Between them it has none."""

    def __init__(self, tiles: Sequence[Tile]) -> None:
        self.tiles = tiles
        starts = np.array([tile.origin_in(tiles[0]) for tile in tiles])
        corner, sizes = starts.min(0), [(tile.width, tile.height) for tile in tiles]
        self.bounds = np.hstack([starts - corner, starts - corner + sizes])  # [tiles, 4]
        width, height = self.bounds[:, 2:].max(0).tolist()
        super().__init__(tiles[0].path, height, width, height * width)
        self.georeference = tiles[0].grid.starting_at(*corner.tolist())
        self._open = functools.lru_cache(_OPEN_FILES)(open_raster)

    @functools.cached_property
    def layout(self) -> Layout:
        """That of each tile."""
        return self._open(self.path).layout

    @property
    def covered(self) -> Area:
        """Where there are tiles."""
        outlines = (
            start + UNIT_SQUARE * (end - start) for start, end in self.bounds.reshape(-1, 2, 2)
        )
        return (
            Area.empty(self.height, self.width, 64).plus([outline] for outline in outlines).grown(1)
        )

    def owners(self, points: np.ndarray) -> np.ndarray:
        """For each of ``[N, 2]`` points, the first tile that holds it, or else the nearest."""
        owners, order = np.full(len(points), -1), points[:, 0].argsort()
        across = points[order, 0]
        for number, (x0, y0, x1, y1) in reversed(list(enumerate(self.bounds.tolist()))):
            near = order[slice(*across.searchsorted([x0, x1]))]
            owners[near[(points[near, 1] >= y0) & (points[near, 1] < y1)]] = number
        for index in np.flatnonzero(owners < 0):
            gaps = np.maximum(
                self.bounds[:, :2] - points[index], points[index] - self.bounds[:, 2:]
            )
            owners[index] = gaps.max(1).argmin()
        return owners

    def read(
        self, rows: slice, columns: slice, bands: list[int]
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """From the tiles under the window."""
        (y0, y1, _), (x0, x1, _) = rows.indices(self.height), columns.indices(self.width)
        values = np.zeros((y1 - y0, x1 - x0, len(bands)), self.layout.dtype)
        missing = np.ones((*values.shape[:2], 1), bool)
        parts = self.bounds.clip((x0, y0) * 2, (x1, y1) * 2)
        for number in np.flatnonzero((parts[:, 2:] > parts[:, :2]).all(1)).tolist():
            place = _slices(parts[number] - (x0, y0) * 2)
            if (wanted := missing[place]).any():
                own = _slices(parts[number] - np.tile(self.bounds[number, :2], 2))
                part, absent = self._open(self.tiles[number].path).read(*own, bands)
                taken = wanted if absent is None else wanted & ~absent.any(2, keepdims=True)
                np.copyto(values[place], part, where=True if taken.all() else taken)
                missing[place] &= ~taken
        return values, missing


def _slices(bounds: np.ndarray) -> tuple[slice, slice]:
    x0, y0, x1, y1 = bounds.tolist()
    return slice(y0, y1), slice(x0, x1)
