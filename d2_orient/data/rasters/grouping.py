"""Telling the tiles of one mosaic from scenes of different dates."""

import difflib
import functools
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np

from ...errors import DataError
from ...system.extras import require
from ...tiling.resampling import UNIT_SQUARE
from .mosaic import Mosaic, Tile
from .opening import open_raster
from .raster import Raster

logger = logging.getLogger(__name__)

_DATE = re.compile(r"(?<!\d)((?:19|20)\d\d)([-_:]?)(0[1-9]|1[0-2])\2(0[1-9]|[12]\d|3[01])(?!\d)")
_PATCH, _BLUR = 512, 8  # px; overlaps are compared in a square at each corner
_MEAN_CHANGE, _MOST_CHANGE = 0.008, 0.06  # of the values' range; compression changes less


def mosaics_among(paths: Sequence[Path]) -> list[Mosaic]:
    """The groups of files that touch on one pixel grid and show the ground at one time."""
    opened = functools.lru_cache(128)(open_raster)
    tiles, kinds = [], []
    for path in paths if paths[1:] else ():
        try:
            if (raster := opened(path)).georeference:
                kinds.append((raster.layout, _dates(raster)))
                tiles.append(Tile(path, raster.width, raster.height, raster.georeference))
        except DataError:  # its search will say why
            continue
    links, apart = [], defaultdict(set)
    for a, b, overlapping in _neighbours(tiles):
        (layout, dates), (other_layout, other_dates) = kinds[a], kinds[b]
        dated_apart = dates and other_dates and dates != other_dates
        alike = layout == other_layout and not dated_apart and _on_one_grid(tiles[a], tiles[b])
        if alike and (not overlapping or _agree(tiles[a], tiles[b], opened)):
            first, second = (str(tiles[i].path)[-80:] for i in (a, b))
            names = difflib.SequenceMatcher(None, first, second)
            same_folder = tiles[a].path.parent == tiles[b].path.parent
            links.append((overlapping, same_folder, names.quick_ratio(), -a, -b))
        elif overlapping:
            apart[a].add(b)
            apart[b].add(a)
    if apart:
        logger.info(
            "%d files overlap others of another date, pixel grid or content, such as %s. An "
            "object that two of them show is reported for each",
            *(len(apart), tiles[min(apart)].path),
        )
    groups = _joined(len(tiles), [(-a, -b) for *_, a, b in sorted(links, reverse=True)], apart)
    by_size = (sorted(g, key=lambda i: (-tiles[i].width * tiles[i].height, i)) for g in groups)
    return [Mosaic([tiles[i] for i in group]) for group in by_size if group[1:]]


def _dates(raster: Raster) -> set[tuple[str, ...]]:
    """Those in the names of its file and folder, or else in its metadata."""
    found = _DATE.findall(f"{raster.path.parent.name}/{raster.path.name}")
    return {(year, *rest) for year, _, *rest in found or _DATE.findall(raster.date)}


def _neighbours(tiles: list[Tile]) -> list[tuple[int, int, bool]]:
    """The pairs that touch, and whether they overlap by more than a pixel."""
    if not tiles[1:]:
        return []
    shapely = require("shapely")

    def outlines(margin: float) -> np.ndarray:
        sizes = (np.array([tile.width, tile.height]) + 2 * margin for tile in tiles)
        grids = zip(tiles, sizes, strict=True)
        points = np.array(
            [tile.grid.to_lon_lat(UNIT_SQUARE * size - margin) for tile, size in grids]
        )
        points[np.ptp(points[..., 0], axis=1) > 180, :, 0] %= 360
        return shapely.polygons(points)

    outer, inner = outlines(0.75), outlines(-0.75)
    pairs = shapely.STRtree(outer).query(outer, "intersects")
    first, second = pairs[:, pairs[0] < pairs[1]]
    overlapping = shapely.intersects(inner[first], inner[second])
    return list(zip(first.tolist(), second.tolist(), overlapping.tolist(), strict=True))


def _on_one_grid(first: Tile, second: Tile) -> bool:
    """Whether the second's pixels are the first's, but for a shift, to within half of one."""
    if first.grid.crs != second.grid.crs:
        return False
    corners = UNIT_SQUARE * (second.width, second.height)
    shifts = first.grid.to_pixels(second.grid.to_map(corners)) - corners
    return bool(np.ptp(shifts, axis=0).max() < 0.5)


def _agree(first: Tile, second: Tile, opened: Callable[[Path], Raster]) -> bool:
    """Whether two tiles show the same pixels where they overlap."""
    shift = second.origin_in(first)
    start = shift.clip(min=0)
    size = np.minimum(first[1:3], shift + second[1:3]) - start
    side = np.minimum(size, _PATCH)
    corners = {(*(start + (size - side) * step).astype(int),) for step in UNIT_SQUARE}
    try:
        rasters = opened(first.path), opened(second.path)
        return all(_patches_agree(rasters, np.array([c, c - shift]), side) for c in corners)
    except DataError:
        return False


def _patches_agree(rasters: Sequence[Raster], corners: np.ndarray, side: np.ndarray) -> bool:
    if side.min() < 1:
        return True
    (ours, absent), (theirs, also_absent) = (
        raster.read(slice(y, y + side[1]), slice(x, x + side[0]), raster.layout.colours[:3])
        for raster, (x, y) in zip(rasters, corners.tolist(), strict=True)
    )
    if np.array_equal(ours, theirs):
        return True
    known = np.ones(ours.shape, bool)
    for mask in absent, also_absent:
        known &= True if mask is None else ~mask
    if not known.any():
        return True
    span = 255 if ours.dtype == np.uint8 else np.ptp(ours[known].astype(float))
    change = abs(cv2.blur(np.where(known, ours.astype(np.float32) - theirs, 0), (_BLUR, _BLUR)))
    mean = change.sum() / known.sum()
    return bool(mean <= _MEAN_CHANGE * span and change.max() <= _MOST_CHANGE * span)


def _joined(count: int, links: list[tuple[int, int]], apart: dict[int, set[int]]) -> list[set[int]]:
    """The groups that these links make in turn, but for any that would join two that are apart."""
    groups = [{number} for number in range(count)]
    for a, b in links:
        small, large = sorted((groups[a], groups[b]), key=len)
        if small is not large and all(large.isdisjoint(apart.get(i, ())) for i in small):
            large |= small
            for member in small:
                groups[member] = large
    return list({id(group): group for group in groups}.values())
