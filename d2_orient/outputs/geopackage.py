"""GeoPackage, with a layer in the CRS of each group of rasters."""

import re
import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from ..files import BLANK_SEAL, OutputError, may_replace, prepare, writing
from ..system.extras import require
from .prediction import GROUND_FIELDS, Prediction, rings

_LAYER = "detections"


def prepare_file(path: Path) -> None:
    """As `prepare`, and a refusal names a layer that ``--overwrite`` would lose."""
    pyogrio = require("pyogrio")
    try:
        prepare(path)
    except OutputError as error:
        layers = []
        if path.is_file() and not may_replace(path):
            with suppress(pyogrio.errors.DataSourceError):  # it holds rasters, or is damaged
                layers = [name for name, _ in pyogrio.list_layers(path)]
        if others := [name for name in layers if not re.fullmatch(rf"{_LAYER}(_\d+)?", name)]:
            raise OutputError(f"{error}. It holds other layers, such as {others[0]!r}") from None
        raise


def write(path: Path, predictions: Sequence[Prediction]) -> None:
    """The layers are ``detections``, ``detections_2`` and so on."""
    errors = require("pyogrio.errors")
    by_crs = defaultdict(list)
    for scene in predictions:
        assert scene.georeference, "the writer takes only georeferenced scenes"
        by_crs[scene.georeference.crs].append(scene)
    with writing(path) as file:
        try:
            for number, (crs, scenes) in enumerate(by_crs.items(), 1):
                layer = _LAYER if number == 1 else f"{_LAYER}_{number}"
                _write_layer(file, layer, crs, scenes)
                _verify(file, layer, sum(map(len, scenes)))
        except (errors.DataSourceError, errors.DataLayerError, sqlite3.Error) as error:
            # GDAL quotes the whole statement before the cause.
            cause = str(error).rpartition("failed: ")[2]
            message = f"{path} could not be written; its disk may be full ({cause})"
            raise OutputError(message) from error


def _write_layer(file: Path, layer: str, crs: str, scenes: Sequence[Prediction]) -> None:
    shapely = require("shapely")
    shapes = shapely.polygons(np.concatenate([rings(scene.map_corners) for scene in scenes]))
    columns = [
        np.array([name for scene in scenes for name in scene.classes], object),
        np.concatenate([scene.scores for scene in scenes]),
        np.array([scene.name for scene in scenes for _ in range(len(scene))], object),
        *np.concatenate([scene.ground for scene in scenes]).T,
    ]
    code = require("rasterio.crs").CRS.from_wkt(crs).to_epsg(confidence_threshold=100)
    require("pyogrio.raw").write(
        str(file),
        shapely.to_wkb(shapes),
        columns,
        ["class", "score", "image", *GROUND_FIELDS],
        layer=layer,
        driver="GPKG",
        geometry_type="Polygon",
        crs=f"EPSG:{code}" if code else crs,
        dataset_options={"VERSION": "1.2"},  # older GDAL and QGIS warn of later ones
        layer_options={"DESCRIPTION": BLANK_SEAL} if layer == _LAYER else {},
    )


def _verify(file: Path, layer: str, count: int) -> None:
    """GDAL writes the spatial index as it closes the file, where a failure raises nothing."""
    with closing(sqlite3.connect(file)) as database:
        for table in layer, f"rtree_{layer}_geom_rowid":
            if database.execute(f"SELECT count(*) FROM {table}").fetchone() != (count,):
                raise sqlite3.DataError("objects are missing from it")
