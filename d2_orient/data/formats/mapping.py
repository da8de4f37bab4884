"""Writing the labels of georeferenced images as one layer of polygons on the map."""

from pathlib import Path

import numpy as np

from ...errors import DataError
from ...system.extras import require
from ..rasters import open_raster
from ..rasters.georeference import LON_LAT, reprojected
from ..records import Dataset

DRIVERS = {"geojson": "GeoJSON", "gpkg": "GPKG"}


def write(dataset: Dataset, path: Path, to: str) -> None:
    """GeoJSON is in longitude and latitude, and a GeoPackage in the first image's CRS."""
    shapely, scenes = require("shapely"), dataset.without_ignored()[0].scenes
    crs, outlines = LON_LAT if to == "geojson" else "", [np.empty((0, 4, 2))]
    for scene in scenes:
        if not (grid := open_raster(scene.image).georeference):
            raise DataError(
                f"{scene.image} is not georeferenced. A PNG needs its .aux.xml file beside it, "
                "which labelling tools leave out: copy that back, or put the labels beside it"
            )
        crs = crs or grid.crs
        outlines.append(reprojected(grid.to_map(scene.quads), grid.crs, crs))
    columns = {
        "class": np.array([dataset.classes[i] for s in scenes for i in s.classes], object),
        "difficult": np.concatenate([scene.difficult for scene in scenes]),
        "image": np.array([scene.image.name for scene in scenes for _ in scene.classes], object),
    }
    require("pyogrio.raw").write(
        str(path),
        shapely.to_wkb(shapely.polygons(np.concatenate(outlines))),
        list(columns.values()),
        list(columns),
        layer="labels",
        driver=DRIVERS[to],
        geometry_type="Polygon",
        crs=crs,
        layer_options={"RFC7946": "YES", "COORDINATE_PRECISION": "10"} if to == "geojson" else {},
    )
