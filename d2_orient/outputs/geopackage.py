"""GeoPackage, with a layer in the CRS of each group of rasters."""

import re
import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..data.rasters.georeference import reprojected
from ..files import BLANK_SEAL, OutputError, may_replace, prepare, writing
from ..system.extras import require
from .prediction import Prediction, rings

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
            for number, scenes in enumerate(by_crs.values(), 1):
                layer = _LAYER if number == 1 else f"{_LAYER}_{number}"
                write_layer(
                    file,
                    scenes,
                    layer=layer,
                    driver="GPKG",
                    dataset_options={"VERSION": "1.2"},  # older GDAL and QGIS warn of later ones
                    layer_options={"DESCRIPTION": BLANK_SEAL} if number == 1 else {},
                )
                _verify(file, layer, sum(map(len, scenes)))
        except (errors.DataSourceError, errors.DataLayerError, sqlite3.Error) as error:
            # GDAL quotes the whole statement before the cause.
            cause = str(error).rpartition("failed: ")[2]
            message = f"{path} could not be written; its disk may be full ({cause})"
            raise OutputError(message) from error


def write_layer(file: Path, scenes: Sequence[Prediction], **options: Any) -> None:
    """Write one layer in the CRS of the first scene. `options` are pyogrio's."""
    shapely, systems = require("shapely"), [s.georeference.crs for s in scenes if s.georeference]
    pairs = zip(scenes, systems, strict=True)
    outlines = [rings(reprojected(scene.map_corners, crs, systems[0])) for scene, crs in pairs]
    grounds = np.concatenate([scene.ground_values for scene in scenes])
    columns = {
        "class": np.array([name for scene in scenes for name in scene.classes], object),
        "score": np.concatenate([scene.scores for scene in scenes]),
        "image": np.array([scene.name for scene in scenes for _ in range(len(scene))], object),
        **dict(zip(scenes[0].ground_fields, grounds.T, strict=True)),
    }
    if scenes[0].regions:
        columns["zone"] = np.array([zone for scene in scenes for zone in scene.zones], object)
    code = require("rasterio.crs").CRS.from_wkt(systems[0]).to_epsg(confidence_threshold=100)
    require("pyogrio.raw").write(
        str(file),
        shapely.to_wkb(shapely.polygons(np.concatenate(outlines))),
        list(columns.values()),
        list(columns),
        geometry_type="Polygon",
        crs=f"EPSG:{code}" if code else systems[0],
        **options,
    )


def _verify(file: Path, layer: str, count: int) -> None:
    """GDAL writes the spatial index as it closes the file, where a failure raises nothing."""
    with closing(sqlite3.connect(file)) as database:
        for table in layer, f"rtree_{layer}_geom_rowid":
            if database.execute(f"SELECT count(*) FROM {table}").fetchone() != (count,):
                raise sqlite3.DataError("objects are missing from it")
