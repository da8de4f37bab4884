"""Searching the tiles of a mosaic as one scene, and giving each of its objects to one tile."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..data.rasters.grouping import mosaics_among
from ..data.rasters.mosaic import Mosaic
from ..outputs import Prediction
from .inputs import Source

logger = logging.getLogger(__name__)


def as_mosaics(sources: Sequence[Source]) -> list[Source]:
    """`sources`, with one in place of all the tiles of each mosaic."""
    by_path = {source.path: source for source in sources}
    for mosaic in mosaics_among([source.path for source in sources if not source.raster]):
        name = f"{by_path[mosaic.path].name} and {len(mosaic.tiles) - 1} more"
        logger.info("%s are one mosaic, so each object in them counts once", name)
        by_path[mosaic.path] = Source(mosaic.path, name, mosaic)
        for tile in mosaic.tiles[1:]:
            del by_path[tile.path]
    return list(by_path.values())


def tiles_of(scene: Prediction, names: Mapping[Path, str]) -> list[Prediction]:
    """For each tile of a mosaic, the objects whose centres it holds. Any other scene stays."""
    if not isinstance(mosaic := scene.raster, Mosaic):
        return [scene]
    owners = mosaic.owners(scene.corners.mean(1))
    order = owners.argsort(kind="stable")
    parts = np.split(order, owners[order].searchsorted(np.arange(1, len(mosaic.tiles))))
    scenes = []
    for (path, _, _, grid), bounds, own in zip(mosaic.tiles, mosaic.bounds, parts, strict=True):
        found = scene.found.take(own)._replace(quads=scene.corners[own] - bounds[:2])
        changes = {"image": path, "name": names[path], "georeference": grid, "raster": None}
        scenes.append(replace(scene, found=found, **changes))  # type: ignore[arg-type]
    return scenes
