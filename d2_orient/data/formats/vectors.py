"""The polygons of a vector file, and which attribute holds their class."""

import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import DataError
from ...system.extras import require
from ..rasters.georeference import LON_LAT, reprojected
from .parsing import JsonFile, difficulty, place
from .path_words import proper_name, split_in

_CLASS_FIELDS = ("class", "label", "class_name", "classname", "category", "type")
_LIKE_A_CLASS = re.compile(r"class|categ|label|(?<![a-z])(cls|cat|type)(?![a-z])")
_NEVER_A_CLASS = re.compile(
    r"(.*[_@])?(id|fid|uuid|guid|image|file|filename|path|source|date|time|timestamp|author|user"
    r"|notes?|comments?|remarks?|description|difficult)"
)
_ZONES = re.compile(r"(?<![a-z])zones?$")
_HOW_TO_CHOOSE = "with --class-field or ORIENT.DATA.CLASS_FIELD"
_ZONE_IN_OBJECTS = 10  # times their usual area, at the least
_FEW_NAMES = 8  # more distinct names than this, and hardly repeated, are not classes


class Layer:
    """The features of one layer. Each part of a multi-polygon is a polygon of its own."""

    def __init__(self, path: Path, name: str, is_alone: bool) -> None:
        shapely = require("shapely")
        meta, ids, shapes, columns = require("pyogrio.raw").read(path, name, return_fids=True)
        if not meta["crs"] and len(ids):
            raise DataError(f"{path} has no CRS, so its polygons cannot be placed")
        self.path, self.crs, self.ids = path, meta["crs"], ids.tolist()
        self.fields = {
            field.lower(): [str(v) if isinstance(v, np.ndarray) else v for v in column.tolist()]
            for field, column in zip(meta["fields"], columns, strict=True)
        }
        self.is_aoi = any(re.search(r"(?<![a-z])aoi$", proper_name(n)) for n in (path.stem, name))
        self.is_zones = any(_ZONES.search(proper_name(n)) for n in (path.stem, name))
        self.split = (None if is_alone else split_in(name)) or split_in(path.stem)
        # Without an attribute, the layers of one file are its classes: ships, or ships_train.
        own_name = proper_name(name) if split_in(name) else name
        self.names = ["object" if is_alone or not proper_name(name) else own_name] * len(ids)
        flags = self.fields.get("difficult", [0] * len(ids))
        self.flags = [difficulty(flag if flag == flag else 0, path, None) for flag in flags]
        parts = shapely.from_wkb(shapes, on_invalid="fix")
        features = np.arange(len(parts))
        while (shapely.get_type_id(parts) > shapely.GeometryType.POLYGON).any():
            parts, owners = shapely.get_parts(parts, return_index=True)
            features = features[owners]
        kept = (shapely.get_dimensions(parts) == 2) & ~shapely.is_empty(parts)
        self.features = features[kept]  # that of each polygon
        self.polygons = parts[kept]
        rings = shapely.get_exterior_ring(parts[kept])
        self.points, owners = shapely.get_coordinates(rings, return_index=True)
        self.starts = owners.searchsorted(np.arange(len(rings) + 1))

    def item(self, feature: int) -> str:
        """How messages name a feature."""
        return f"feature {self.ids[feature]}"


def read_layers(path: Path) -> list[Layer]:
    """The layers of a file that have shapes."""
    pyogrio = require("pyogrio")
    try:
        with warnings.catch_warnings(action="ignore"):
            names = [name for name, shape in pyogrio.list_layers(path) if shape]
            is_alone = len([name for name in names if not re.fullmatch("(?i)aoi|zones?", name)]) < 2
            layers = [Layer(path, name, is_alone) for name in names]
    except DataError:
        raise
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, ValueError) as error:
        raise DataError(f"{path} cannot be read as a vector file: {error}") from error
    if path.suffix.lower().endswith("json"):
        _check_none_is_skipped(path, sum(len(layer.ids) for layer in layers))
    return layers


def _check_none_is_skipped(path: Path, count: int) -> None:
    """GDAL skips a feature whose ``type`` is missing or misspelt, and says nothing."""
    if path.read_bytes().count(b'"geometry"') > count:
        features = JsonFile(path).entries("features", "geometry")
        for number, (feature, line) in enumerate(features if len(features) > count else (), 1):
            if not isinstance(feature, dict) or feature.get("type") != "Feature":
                raise DataError(f'{place(path, line)}: feature {number} needs "type": "Feature"')


def _is_blank(value: Any) -> bool:
    return value is None or value != value or (isinstance(value, str) and not value.strip())


def zones_among(layers: Sequence[Layer]) -> list[Layer]:
    """The layers that name places and not objects.

    They are called ``zones``, or their polygons have proper names and dwarf those of other layers.
    """

    def is_named(layer: Layer) -> bool:
        names = [value for value in layer.fields.get("name", ()) if not _is_blank(value)]
        classed = any(_LIKE_A_CLASS.search(field) for field in layer.fields)
        return not classed and len(set(names)) == len(layer.ids) and _kind(names) != "repeated"

    def usual_area(layer: Layer) -> float:
        shapely = require("shapely")
        some = layer.polygons[:: 1 + len(layer.polygons) // 50]
        moved = shapely.transform(some, lambda points: reprojected(points, layer.crs, LON_LAT))
        return np.median(shapely.area(moved))

    filled = [layer for layer in layers if len(layer.polygons)]
    named = [layer for layer in filled if layer.is_zones or is_named(layer)]
    others = [layer for layer in filled if layer not in named]
    if not (named and others):
        return []
    least = _ZONE_IN_OBJECTS * usual_area(max(others, key=lambda layer: len(layer.ids)))
    return [layer for layer in named if layer.is_zones or usual_area(layer) > least]


def name_classes(layers: Sequence[Layer], chosen: str) -> None:
    """Set each layer's `names` from the attribute `chosen`, or else the one that holds classes.

    An attribute is judged by its values in all layers, since one raster's file may have few.
    """
    values: dict[str, list[Any]] = defaultdict(list)
    for layer in layers:
        for field, column in layer.fields.items():
            values[field] += [value for value in column if not _is_blank(value)]
    kinds = {field: _kind(column) for field, column in values.items()}
    for layer in (layer for layer in layers if layer.ids and layer.fields):
        if not (field := chosen.lower() or _class_field(layer, kinds)):
            continue
        if field not in layer.fields:
            raise _question(layer)
        column = layer.fields[field]
        if empty := [number for number, value in enumerate(column, 1) if _is_blank(value)]:
            raise DataError(
                f"{layer.path}: row {empty[0]} has no value for {field!r}. Fill it in, or name "
                f"another attribute {_HOW_TO_CHOOSE}"
            )
        # OpenStreetMap writes building=yes for a building of no particular kind.
        layer.names = [
            field if value == "yes" else f"{value:.15g}" if isinstance(value, float) else str(value)
            for value in column
        ]


def _kind(values: list[Any]) -> str:
    """Whether values are "empty", "numbers", "repeated" texts, "proper names" or other "texts"."""
    if not any(isinstance(value, str) for value in values):
        return "numbers" if values else "empty"
    distinct = set(map(str, values))
    if 2 * len(distinct) <= len(values) or len(distinct) == 1:
        return "repeated"
    # Such are "Blue Heron" and "ship 12".
    all_proper = all(re.search(r"\d|^[A-Z]\S* [A-Z]", value) for value in distinct)
    is_proper = len(distinct) > _FEW_NAMES or (all_proper and len(distinct) == len(values))
    return "proper names" if is_proper else "texts"


def _class_field(layer: Layer, kinds: dict[str, str]) -> str:
    """Nothing if the layer has no attribute that could hold a class. It is never guessed."""
    filled = [field for field in layer.fields if kinds[field] != "empty"]
    if usual := [field for field in _CLASS_FIELDS if field in filled]:
        return usual[0]
    if "name" in filled and kinds["name"] == "repeated":
        return "name"
    texts = [f for f in filled if kinds[f] != "numbers" and not _NEVER_A_CLASS.fullmatch(f)]
    likely = [field for field in filled if _LIKE_A_CLASS.search(field)]
    if len(likely) == 1 and not (texts == ["name"] and kinds["name"] == "texts"):
        return likely[0]
    choices = [field for field in likely if field in texts] or texts or likely
    if len(choices) > 1 or (choices and kinds[choices[0]] == "proper names"):
        raise _question(layer)
    return choices[0] if choices else ""


def _question(layer: Layer) -> DataError:
    return DataError(
        f"{layer.path} has the attributes {', '.join(layer.fields)}: say which holds the class, "
        f"{_HOW_TO_CHOOSE}. Without any attribute, all are of one class"
    )
