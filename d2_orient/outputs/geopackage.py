"""GeoPackage, with a layer in the CRS of each group of rasters."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..errors import OrientError
from ..extras import require
from ..files import staged
from .prediction import GROUND_FIELDS, Prediction, rings

_LAYER = "detections"


def refuse_if_foreign(path: Path) -> None:
    """A GeoPackage may hold much else, which replacing it would lose."""
    pyogrio = require("pyogrio")
    try:
        layers = [name for name, _ in pyogrio.list_layers(path)]
    except pyogrio.errors.DataSourceError:
        return
    if others := [n for n in layers if not n.startswith(_LAYER) and n != "layer_styles"]:
        raise OrientError(
            f"{path} holds other layers, such as {others[0]!r}: choose a new --output"
        )


def write(path: Path, predictions: Sequence[Prediction]) -> None:
    """The layers are ``detections``, ``detections_2`` and so on."""
    raw, shapely, crs_of = require("pyogrio.raw"), require("shapely"), require("rasterio.crs").CRS
    by_crs = defaultdict(list)
    for scene in predictions:
        assert scene.georeference, "the writer takes only georeferenced scenes"
        by_crs[scene.georeference.crs].append(scene)
    with staged(path) as partial:
        for number, (crs, scenes) in enumerate(by_crs.items(), 1):
            shapes = shapely.polygons(np.concatenate([rings(s.map_corners) for s in scenes]))
            columns = [
                np.array([name for scene in scenes for name in scene.classes], object),
                np.concatenate([scene.scores for scene in scenes]),
                np.array([scene.name for scene in scenes for _ in range(len(scene))], object),
                *np.concatenate([scene.ground for scene in scenes]).T,
            ]
            code = crs_of.from_wkt(crs).to_epsg(confidence_threshold=100)
            raw.write(
                str(partial),
                shapely.to_wkb(shapes),
                columns,
                ["class", "score", "image", *GROUND_FIELDS],
                layer=_LAYER if number == 1 else f"{_LAYER}_{number}",
                driver="GPKG",
                geometry_type="Polygon",
                crs=f"EPSG:{code}" if code else crs,
                dataset_options={"VERSION": "1.2"},  # older GDAL and QGIS warn of later ones
            )
