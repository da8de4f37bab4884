"""Finding images that are scored although they, or the ground under them, are trained on."""

from collections.abc import Sequence

import numpy as np

from ..system.extras import require
from ..tiling.resampling import UNIT_SQUARE
from .rasters import open_raster
from .records import Dataset, Problem, Scene

_INSET = 1.0  # px; tiles that only touch do not overlap


def leaks(trained: Sequence[Scene], scored: Sequence[Scene], name: str) -> list[Problem]:
    """The `scored` scenes, of the set with this `name`, that training has seen all or part of."""
    files = {scene.image for scene in trained}
    problems = [
        Problem(f"{name} image that is trained on", scene.image)
        for scene in scored
        if scene.image in files
    ]
    ours = [scene for scene in trained if scene.pixel_size]
    theirs = [scene for scene in scored if scene.pixel_size and scene.image not in files]
    if ours and theirs:
        tree = require("shapely").STRtree(_footprints(ours))
        overlapping = dict(tree.query(_footprints(theirs), "intersects").T.tolist())
        kind = f"{name} raster that overlaps a training raster on the ground"
        problems += [
            Problem(kind, theirs[i].image, None, ours[j].image.name) for i, j in overlapping.items()
        ]
    return problems


def leaks_across_splits(dataset: Dataset) -> list[Problem]:
    """The `leaks` from a folder's ``train`` into its ``val`` and ``test``."""
    trained = dataset.splits.get("train") or dataset.splits.get("trainval", [])
    scored = ("val", "test") if "train" in dataset.splits else ("test",)
    return [leak for name in scored for leak in leaks(trained, dataset.splits.get(name, []), name)]


def _footprints(scenes: Sequence[Scene]) -> np.ndarray:
    """Polygons in longitude and latitude. One on the antimeridian runs on past it."""
    outlines = []
    for scene in scenes:
        grid = open_raster(scene.image).georeference
        assert grid is not None, "only a georeferenced scene has a pixel size"
        size = np.array([scene.width, scene.height])
        outline = grid.to_lon_lat(_INSET + UNIT_SQUARE * (size - 2 * _INSET))
        outline[:, 0] = outline[:, 0] % 360 if np.ptp(outline[:, 0]) > 180 else outline[:, 0]
        outlines.append(outline)
    return require("shapely").polygons(outlines)
