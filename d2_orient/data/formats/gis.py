"""Polygons in GeoJSON, GeoPackage or Shapefile, in any CRS, over georeferenced rasters."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import DataError, ImageError
from ...extras import require
from ..rasters import Raster, open_raster
from ..rasters.georeference import reprojected
from ..records import Problem
from .folders import Folder, name_key, split_in
from .listing import Entry, Label, Listing, Options, Sheet
from .outlines import quad_of
from .parsing import difficulty

NAME = "GIS"
LAYOUT = "rasters with .geojson, .gpkg or .shp files: one a raster, one a split, or one for all"

_SUFFIXES = (".geojson", ".gpkg", ".shp")
_CLASS_FIELDS = ("class", "label", "class_name", "classname", "category", "type", "name")


def recognises(folder: Folder) -> bool:
    """Whether it has a vector file."""
    return bool(folder.files(*_SUFFIXES))


class _Layer:
    """The features of one layer, and which of them a raster has claimed."""

    def __init__(self, path: Path, layer: str, default_class: str, class_field: str) -> None:
        shapely = require("shapely")
        meta, ids, shapes, columns = require("pyogrio.raw").read(path, layer, return_fids=True)
        fields = {
            name.lower(): [str(v) if isinstance(v, np.ndarray) else v for v in column.tolist()]
            for name, column in zip(meta["fields"], columns, strict=True)
        }
        if not meta["crs"] and len(ids):
            raise DataError(f"{path} has no CRS, so its polygons cannot be placed")
        shapes = shapely.from_wkb(shapes, on_invalid="fix")
        self.path, self.crs = path, meta["crs"]
        self.items = [f"feature {number}" for number in ids]
        self.names = _class_names(fields, class_field, path) or [default_class] * len(ids)
        flags = fields.get("difficult", [0] * len(ids))
        self.flags = [difficulty(flag if flag == flag else 0, path, None) for flag in flags]
        self.is_polygon = (shapely.get_dimensions(shapes) == 2) & ~shapely.is_empty(shapes)
        self.claimed = np.zeros(len(ids), bool)
        shapes[~self.is_polygon] = None
        points, owners = shapely.get_coordinates(shapes, return_index=True)
        self.starts = owners.searchsorted(np.arange(len(ids) + 1))
        self._points_in = {self.crs: points}

    def labels_on(self, raster: Raster) -> list[Label]:
        """The polygons that reach into a raster. One that is mostly outside is difficult."""
        assert raster.georeference, "only georeferenced rasters are labelled"
        polygons, crs = np.flatnonzero(self.is_polygon), raster.georeference.crs
        if not len(polygons):
            return []
        if crs not in self._points_in:
            try:
                self._points_in[crs] = reprojected(self._points_in[self.crs], self.crs, crs)
            except DataError as error:
                raise DataError(f"{self.path}, read as {self.crs[:40]}: {error}") from error
        points = raster.georeference.to_pixels(self._points_in[crs])
        size, metres = (raster.width, raster.height), np.array(raster.pixel_size)
        low, high = (f.reduceat(points, self.starts[polygons]) for f in (np.minimum, np.maximum))
        labels = []
        for i in polygons[((high > 0) & (low < size) & np.isfinite(high - low)).all(1)]:
            # A rectangle is fitted on the ground, where the pixels may not be square.
            quad = quad_of(points[self.starts[i] : self.starts[i + 1]] * metres) / metres
            inside = ((quad.mean(0) >= 0) & (quad.mean(0) <= size)).all()
            flag = self.flags[i] if inside else 2
            labels.append(Label(quad.ravel().tolist(), self.names[i], flag, None, self.items[i]))
            self.claimed[i] = True
        return labels

    def problems(self) -> list[Problem]:
        """The features that label nothing."""
        kinds = "shape that is no box or polygon, left out", "polygon on no raster, left out"
        return [
            Problem(kinds[int(self.is_polygon[i])], self.path, None, self.items[i])
            for i in np.flatnonzero(~self.claimed)
        ]


def _class_names(fields: dict[str, list[Any]], chosen: str, path: Path) -> list[str]:
    """The class of each feature, or nothing if the layer has no attribute that could hold one."""
    texts = [key for key, values in fields.items() if any(isinstance(v, str) for v in values)]
    usual = [key for key in _CLASS_FIELDS if key in fields]
    choices = [chosen.lower()] if chosen else usual[:1] or texts
    if not choices or not any(fields.values()):
        return []
    if len(choices) > 1 or choices[0] not in fields:
        raise DataError(
            f"{path} has the attributes {', '.join(fields)}: say which holds the class, "
            "with --class-field or ORIENT.DATA.CLASS_FIELD"
        )
    values = fields[choices[0]]
    if empty := [n for n, value in enumerate(values, 1) if value in (None, "") or value != value]:
        raise DataError(f"{path}: row {empty[0]} has no value for {choices[0]!r}")
    return [f"{value:g}" if isinstance(value, float) else str(value) for value in values]


def _layers(path: Path, class_field: str) -> list[_Layer]:
    pyogrio = require("pyogrio")
    try:
        with warnings.catch_warnings(action="ignore"):
            names = [name for name, shape in pyogrio.list_layers(path) if shape]
            return [_Layer(path, n, n if len(names) > 1 else "object", class_field) for n in names]
    except DataError:
        raise
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, ValueError) as error:
        raise DataError(f"{path} cannot be read as a vector file: {error}") from error


def read(folder: Folder, options: Options) -> Listing:
    """A file named after a raster labels that one. Any other labels all rasters of its split."""
    listing, images = Listing(), folder.images()
    stems = {name_key(image.stem) for image in images}
    layers = {path: _layers(path, options.class_field) for path in folder.files(*_SUFFIXES)}
    by_stem: dict[str | None, list[Path]] = {}
    for path in layers:
        by_stem.setdefault(key if (key := name_key(path.stem)) in stems else None, []).append(path)
    placed = False
    for image in images:
        split = folder.split_of(image)
        paths = by_stem.get(name_key(image.stem), [])
        paths = [path for path in paths if folder.split_of(path) in (split, None) or not split]
        shared = [
            path
            for path in by_stem.get(None, [])
            if (split_in(path.stem) or folder.split_of(path)) in (split, None) or not split
        ]
        try:
            raster, own = open_raster(image), bool(paths)
        except ImageError:  # assembly names the damage
            listing.add(split or "train", [Entry(image.stem, image, (*paths, *shared, None)[0])])
            continue
        placed |= raster.georeference is not None
        found = {
            path: [label for layer in layers[path] for label in layer.labels_on(raster)]
            for path in paths or shared
            if raster.georeference
        }
        # Where a shared file has nothing, nobody may have looked: that raster is not background.
        source = next((path for path, labels in found.items() if labels or own), None)
        sheet = Sheet([label for labels in found.values() for label in labels])
        named = source and ((not own and split_in(source.stem)) or folder.split_of(source))
        listing.add(split or named or "train", [Entry(image.stem, image, source, sheet)])
    if not placed:
        raise DataError(f"{folder.root} has no georeferenced raster to place its polygons on")
    listing.problems += [p for found in layers.values() for x in found for p in x.problems()]
    return listing
