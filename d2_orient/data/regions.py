"""The polygons of an ``--aoi`` or ``--zones`` file."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import DataError
from ..system.extras import require
from ..tiling import Area
from ..tiling.resampling import UNIT_SQUARE
from .rasters import Georeference, Raster
from .rasters.georeference import reprojected

_PIECES = 64  # into which a straight side is cut, as it may bend in another CRS


class Regions:
    """Named polygons on a map. A name is the ``name`` attribute, or else a number from 1."""

    def __init__(self, path: str | Path, layer: str) -> None:
        """Of a file with several layers, it reads the one whose name ends in `layer`."""
        self.path = path = Path(path).expanduser()
        pyogrio, shapely = require("pyogrio"), require("shapely")
        try:
            with warnings.catch_warnings(action="ignore"):
                layers = [name for name, shape in pyogrio.list_layers(path) if shape]
                own = [name for name in layers if name.lower().endswith(layer) or not layers[1:]]
                if len(own) != 1:
                    raise DataError(f"{path} has the layers {layers}: call one of them {layer!r}")
                meta, _, shapes, columns = require("pyogrio.raw").read(path, own[0])
        except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
            raise DataError(f"{path} cannot be read as a vector file: {error}") from error
        shapes = shapely.from_wkb(shapes, on_invalid="fix")
        shapes = shapely.make_valid(shapes, method="structure", keep_collapsed=False)
        if not len(shapes) or len(bad := np.flatnonzero(~(shapely.area(shapes) > 0))):
            fault = f"feature {bad[0] + 1} is no polygon" if len(shapes) else "it has no polygon"
            raise DataError(f"{path}: {fault}")
        if not meta["crs"]:
            raise DataError(f"{path} has no CRS, so its polygons cannot be placed")
        fields = {
            field.lower(): c.tolist() for field, c in zip(meta["fields"], columns, strict=True)
        }
        names = enumerate(fields.get("name", [None] * len(shapes)), 1)
        self.names = [str(n if name in (None, "") or name != name else name) for n, name in names]
        self.crs, self.shapes = meta["crs"], shapes
        self._tree = shapely.STRtree(shapes)

    def locate(self, points: np.ndarray, grid: Georeference) -> np.ndarray:
        """For ``[N, 2]`` pixels, the smallest polygon that holds each, or else -1."""
        shapely = require("shapely")
        places = shapely.points(reprojected(grid.to_map(points), grid.crs, self.crs))
        inner, outer = self._tree.query(places, "intersects")
        order, found = (
            np.lexsort((-outer, -shapely.area(self.shapes)[outer])),
            np.full(len(points), -1),
        )
        found[inner[order]] = outer[order]
        return found

    def area_in(self, raster: Raster) -> Area:
        """The part of a georeferenced raster that they cover, generously."""
        shapely, grid = require("shapely"), raster.georeference
        assert grid, "only a georeferenced raster has a place"
        size = np.array([raster.width, raster.height])
        longest = size.max() / _PIECES

        def to_own(pixels: np.ndarray) -> np.ndarray:
            return reprojected(grid.to_map(pixels), grid.crs, self.crs)

        def to_pixels(points: np.ndarray) -> np.ndarray:
            return grid.to_pixels(reprojected(points, self.crs, grid.crs))

        frame = shapely.Polygon(UNIT_SQUARE * (size + 2 * longest) - longest).segmentize(longest)
        frame = shapely.make_valid(shapely.transform(frame, to_own))
        near = shapely.intersection(self.shapes[self._tree.query(frame)], frame)
        near = shapely.segmentize(near, frame.length / 4 / _PIECES)
        parts: Any = shapely.get_parts(shapely.transform(near, to_pixels))
        rings = (shapely.get_rings(part) for part in parts if part.area)
        area = Area.empty(raster.height, raster.width)
        return area.plus([*map(shapely.get_coordinates, own)] for own in rings).grown(1)
