"""Polygons in GeoJSON, GeoPackage or Shapefile, in any CRS, over georeferenced rasters."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import DataError, ImageError
from ...files import is_own_output
from ...system.extras import require
from ..rasters import Raster, open_raster
from ..rasters.georeference import reprojected
from ..records import IGNORED, Problem
from .angles import angle_fields, unused_angle
from .folders import Folder, Mark, Position
from .listing import Entry, Label, LabelFile, Listing, Options
from .matching import Place, Places
from .outlines import quad_of
from .path_words import may_share_images, name_key, proper_name, split_in
from .splitting import split_by_paths
from .vectors import Layer, name_classes, read_layers

NAME = "GIS"
LAYOUT = "rasters with .geojson, .gpkg or .shp files: one a raster, one a split, or one for all"

_SUFFIXES = (".gpkg", ".shp", ".fgb", ".geojson")  # of one file saved twice, the first is read
_GEOJSON = Mark(".json", rb'"type"\s*:\s*"FeatureCollection"')
_LABELS_OF = re.compile(r"^(labels?|annotations?)[ _.-]|[ _.-](labels?|annotations?)$")

_Polygon = tuple[Layer, int, np.ndarray]  # its layer, its number there, and its points


def recognises(folder: Folder) -> bool:
    """Whether it has a vector file other than our own predictions."""
    files = folder.files(*_SUFFIXES) + folder.marked(_GEOJSON)
    return not all(map(is_own_output, files))


def _vector_files(folder: Folder, listing: Listing) -> list[Path]:
    found = [path for suffix in _SUFFIXES for path in folder.files(suffix)]
    files: dict[str, Path] = {}
    for path in (path for path in found + folder.marked(_GEOJSON) if not is_own_output(path)):
        if files.setdefault(str(path).removesuffix(path.suffix), path) is not path:
            listing.pass_over([path], "vector file that is also there in another format")
    listing.consulted.update(files.values())
    return sorted(files.values(), key=str)


class _Polygons:
    """The polygons of some layers, with a spatial index for each CRS that a raster has."""

    def __init__(self) -> None:
        self.layers: list[Layer] = []
        self._indexed: dict[str, tuple[Any, list[_Polygon]]] = {}

    def _index(self, crs: str) -> tuple[Any, list[_Polygon]]:
        shapely, polygons, bounds = require("shapely"), [], [np.empty((0, 4))]
        for layer in (layer for layer in self.layers if len(layer.features)):
            try:
                points = reprojected(layer.points, layer.crs, crs)
            except DataError as error:
                raise DataError(f"{layer.path}, read as {layer.crs[:40]}: {error}") from error
            rings = np.split(points, layer.starts[1:-1])
            polygons += [(layer, index, ring) for index, ring in enumerate(rings)]
            extremes = (f.reduceat(points, layer.starts[:-1]) for f in (np.minimum, np.maximum))
            bounds.append(np.hstack([*extremes]))
        finite = np.isfinite(corners := np.vstack(bounds)).all(1)
        kept = [polygon for polygon, is_finite in zip(polygons, finite, strict=True) if is_finite]
        return shapely.STRtree(shapely.box(*corners[finite].T)), kept

    def on(self, raster: Raster) -> Iterator[_Polygon]:
        """The layer, number and pixel coordinates of each polygon that reaches into a raster."""
        grid, size = raster.georeference, (raster.width, raster.height)
        assert grid, "only georeferenced rasters are labelled"
        if grid.crs not in self._indexed:
            self._indexed[grid.crs] = self._index(grid.crs)
        tree, polygons = self._indexed[grid.crs]
        footprint = grid.to_map(np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * size)
        near = [polygons[i] for i in np.sort(tree.query(require("shapely").polygons(footprint)))]
        if near:
            points = grid.to_pixels(np.vstack([ring for _, _, ring in near]))
            rings = np.split(points, np.cumsum([len(ring) for _, _, ring in near[:-1]], dtype=int))
            for (layer, index, _), ring in zip(near, rings, strict=True):
                if ((ring.max(0) > 0) & (ring.min(0) < size)).all():
                    yield layer, index, ring


class _Reader:
    """Gives each raster the polygons of its own file, or else those of the shared files."""

    def __init__(self, folder: Folder, layers: dict[Path, list[Layer]], listing: Listing) -> None:
        self._folder, self._listing = folder, listing
        self._stems = {path: self._raster_stem(path) for path in layers}
        positions = {path: self._position(path) for path in layers}
        self._places = Places(positions.values(), map(folder.position_of, folder.images()))
        self._own: dict[tuple[str, Place], list[Path]] = defaultdict(list)
        self._shared: dict[Place, _Polygons] = defaultdict(_Polygons)
        for path, found in layers.items():
            place, stem = self._places.of[positions[path]], self._stems[path]
            if stem:
                self._own[stem, place].append(path)
            if not (stem and proper_name(path.stem)):  # val.gpkg is for val.tif and val_2.tif
                self._shared[place].layers += found
        self._layers = layers
        self.has_map = False  # whether any raster so far was georeferenced
        self._claimed: set[tuple[int, int]] = set()  # the id of a layer, and a polygon of it

    def _raster_stem(self, path: Path) -> str | None:
        """That of the raster which a file such as ``port.shp`` or ``port_labels.shp`` is for."""
        stems = name_key(path.stem), _LABELS_OF.sub("", name_key(path.stem))
        return next((stem for stem in stems if stem in self._folder.image_stems), None)

    def _position(self, path: Path) -> Position:
        """``labels/2020.gpkg`` is for the rasters in ``2020``, as ``2020/labels.gpkg`` is."""
        folders = self._folder.position_of(path).folders
        is_new = not self._stems[path] and proper_name(path.stem) not in map(proper_name, folders)
        return Position.of((*folders, path.stem) if is_new else folders)

    def _split(self, layer: Layer) -> str | None:
        """A raster's own file is in the raster's split, whatever words their name has."""
        stem = layer.path.stem
        is_own = self._stems[layer.path] and layer.split == split_in(stem) and proper_name(stem)
        return (None if is_own else layer.split) or self._folder.split_of(layer.path)

    def entries(self, image: Path, split: str | None) -> list[Entry]:
        """One entry, or one for each split whose files have polygons on the raster."""
        place = self._places.of[self._folder.position_of(image)]
        ends = range(len(place) + 1)
        places = list(dict.fromkeys(place[start:end] for end in ends for start in range(end + 1)))
        own = [path for at in places for path in self._own.get((name_key(image.stem), at), ())]
        own = [path for path in own if may_share_images(self._folder.split_of(path), split)]
        groups = [self._shared[at] for at in places if at in self._shared]
        if own:
            groups = [_Polygons()]
            groups[0].layers = [layer for path in own for layer in self._layers[path]]
        try:
            raster = open_raster(image)
        except ImageError:  # assembly names the damage
            shared = (group.layers[0].path for group in groups if group.layers)
            return [Entry(image.stem, image, next(iter(own), None) or next(shared, None))]
        if not raster.georeference:
            return [Entry(image.stem, image, None)]
        self.has_map = True
        found = [polygon for group in groups for polygon in group.on(raster)]
        found = [polygon for polygon in found if may_share_images(self._split(polygon[0]), split)]
        if areas := [polygon for polygon in found if polygon[0].is_aoi]:
            is_whole = self._check_area(raster, areas)
            own = own or [areas[0][0].path] * is_whole
        return self._labelled(raster, [p for p in found if not p[0].is_aoi], own, split)

    def _check_area(self, raster: Raster, areas: list[_Polygon]) -> bool:
        """Whether the labelled area covers the raster. If not, that is reported."""
        shapely = require("shapely")
        area = shapely.union_all([shapely.make_valid(shapely.polygons(r)) for _, _, r in areas])
        if area.buffer(1).covers(shapely.box(0, 0, raster.width, raster.height)):
            return True
        kind = "raster that reaches beyond the aoi; crop it, or the rest counts as background"
        self._listing.problems.append(Problem(kind, areas[0][0].path, None, raster.path.name))
        return False

    def _labelled(
        self,
        raster: Raster,
        polygons: list[_Polygon],
        own: list[Path],
        split: str | None,
    ) -> list[Entry]:
        image, metres = raster.path, np.array(raster.pixel_size)
        labels: dict[str | None, list[Label]] = defaultdict(list)
        sources: dict[str | None, Path] = {}
        for layer, index, ring in polygons:
            named = split or self._split(layer)
            source = sources.setdefault(named, layer.path)
            labels[named].append(_label(layer, index, ring, raster, metres, source))
            self._claimed.add((id(layer), index))
        if None in labels and len(labels) > 1:  # a file that names no split is for training
            sources.setdefault("train", sources[None])
            labels["train"] += labels.pop(None)
        if not labels:
            # Where a shared file has nothing, nobody may have looked: that is no background.
            return [Entry(image.stem, image, next(iter(own), None), split=split)]
        entries = []
        for named, found in labels.items():
            # On a raster that splits share, one's objects are neither taught nor scored in another.
            others = [
                x._replace(difficult=IGNORED) for s in labels if s != named for x in labels[s]
            ]
            part = named if others and named else ""
            entries.append(
                Entry(image.stem, image, sources[named], LabelFile(found + others), named, part)
            )
        return entries

    def problems(self, layer: Layer) -> Iterator[Problem]:
        """The features that label nothing, and those that became several objects."""
        counts = np.bincount(layer.features, minlength=len(layer.ids))
        unclaimed = [f for i, f in enumerate(layer.features) if (id(layer), i) not in self._claimed]
        for kind, features in (
            ("shape that is no box or polygon, left out", np.flatnonzero(counts == 0)),
            ("polygon of several parts, each read as an object", np.flatnonzero(counts > 1)),
            ("polygon on no raster that its file labels, left out", unclaimed),
        ):
            yield from (Problem(kind, layer.path, None, layer.item(int(f))) for f in features)


def _label(
    layer: Layer, index: int, ring: np.ndarray, raster: Raster, metres: np.ndarray, source: Path
) -> Label:
    """A polygon that is mostly outside the raster is difficult."""
    # A rectangle is fitted on the ground, where the pixels may not be square.
    quad, feature = quad_of(ring * metres) / metres, layer.features[index]
    x, y = quad.mean(0).tolist()
    flag = layer.flags[feature] if 0 <= x <= raster.width and 0 <= y <= raster.height else 2
    item = layer.item(feature) + ("" if layer.path is source else f" of {layer.path.name}")
    angle = unused_angle({f: layer.fields[f][feature] for f in angle_fields(tuple(layer.fields))})
    return Label(quad.ravel().tolist(), layer.names[feature], flag, None, item, angle)


def read(folder: Folder, options: Options) -> Listing:
    """A file named after a raster labels that one. Any other labels the rasters of its part."""
    listing, images = Listing(), folder.images()
    layers = {path: read_layers(path) for path in _vector_files(folder, listing)}
    labels = [layer for found in layers.values() for layer in found if not layer.is_aoi]
    name_classes(labels, options.class_field)
    reader = _Reader(folder, layers, listing)
    splits = folder.splits_by_name(images)
    entries = [e for pair in zip(images, splits, strict=True) for e in reader.entries(*pair)]
    if not reader.has_map:
        raise DataError(f"{folder.root} has no georeferenced raster to place its polygons on")
    split_by_paths(folder, entries, listing)
    listing.problems += [problem for layer in labels for problem in reader.problems(layer)]
    return listing
