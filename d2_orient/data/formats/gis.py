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
from ...tiling import Area
from ..labelled_area import inferred_area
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
from .vectors import Layer, name_classes, read_layers, zones_among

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
        finite = np.all(np.isfinite(corners := np.vstack(bounds)), axis=1)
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
        self.claimed: set[tuple[int, int]] = set()  # the id of a layer, and a polygon of it
        self.taken: set[tuple[int, int]] = set()  # those claimed by rasters without an own file
        self._own_stems = set(self._stems.values())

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
        shared = [self._shared[at] for at in places if at in self._shared]
        try:
            raster = open_raster(image)
        except ImageError:  # assembly names the damage
            sources = (group.layers[0].path for group in shared if group.layers)
            return [Entry(image.stem, image, next(iter(own), None) or next(sources, None))]
        if not raster.georeference:
            return [Entry(image.stem, image, None)]
        self.has_map = True
        found = [p for group in shared for p in group.on(raster) if p[0].path not in own]
        if own:
            found = self._with_own(raster, own, found)
        found = [polygon for polygon in found if may_share_images(self._split(polygon[0]), split)]
        area = _area_of(raster, [polygon for polygon in found if polygon[0].is_aoi])
        if area:
            own = own or [next(layer.path for layer, _, _ in found if layer.is_aoi)]
        entries = self._labelled(raster, [p for p in found if not p[0].is_aoi], own, split)
        return [_limited(entry, raster, area) for entry in entries]

    def has_own_file(self, image: Path) -> bool:
        """Whether a file is named after this raster."""
        return name_key(image.stem) in self._own_stems

    def _with_own(self, raster: Raster, own: list[Path], shared: list[_Polygon]) -> list[_Polygon]:
        """The polygons of a raster's own files, and the shared ones that no other raster has."""
        group = _Polygons()
        group.layers = [layer for path in own for layer in self._layers[path]]
        found = list(group.on(raster))
        known = {tuple(np.round(ring[:-1].mean(0))) for _, _, ring in found}
        for layer, index, ring in shared:
            if layer.is_aoi or not (self._stems[layer.path] or (id(layer), index) in self.taken):
                if layer.is_aoi or tuple(np.round(ring[:-1].mean(0))) not in known:
                    found.append((layer, index, ring))
                self.claimed.add((id(layer), index))
        return found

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
            self.claimed.add((id(layer), index))
        if None in labels and len(labels) > 1:  # a file that names no split is for training
            sources.setdefault("train", sources[None])
            labels["train"] += labels.pop(None)
        centres = (
            np.reshape(x.outline, (4, 2)).mean(0) for found in labels.values() for x in found
        )
        size = raster.width, raster.height
        if not (labels and (own or any(((c >= 0) & (c <= size)).all() for c in centres))):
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
        unclaimed = [f for i, f in enumerate(layer.features) if (id(layer), i) not in self.claimed]
        for kind, features in (
            ("shape that is no box or polygon, left out", np.flatnonzero(counts == 0)),
            ("polygon of several parts, each read as an object", np.flatnonzero(counts > 1)),
            ("polygon on no raster that its file labels, left out", unclaimed),
        ):
            yield from (Problem(kind, layer.path, None, layer.item(int(f))) for f in features)


def _area_of(raster: Raster, polygons: list[_Polygon]) -> Area | None:
    """The part of a raster under these polygons of an aoi, unless they only graze it."""
    shapely, grid, rings = require("shapely"), raster.georeference, []
    assert grid, "only georeferenced rasters are labelled"
    for layer, index, _ in polygons:
        outlines = map(shapely.get_coordinates, shapely.get_rings(layer.polygons[index]))
        rings.append([grid.to_pixels(reprojected(o, layer.crs, grid.crs)) for o in outlines])
    area = Area.empty(raster.height, raster.width).plus(rings) if rings else None
    return area if area and area.cells[1:-1, 1:-1].any() else None


def _limited(entry: Entry, raster: Raster, area: Area | None) -> Entry:
    """`entry` with its labelled area. Objects beyond an aoi are neither taught nor scored."""
    labels = entry.label_file.labels
    quads = np.reshape([label.outline for label in labels], (-1, 4, 2))
    if area is None:
        inferred = inferred_area(quads, raster.height, raster.width)
        return entry._replace(area=inferred, area_is_inferred=inferred is not None)
    if area.cells.all():
        return entry
    inside = area.holds(quads.mean(1))
    labels = [
        label if is_inside else label._replace(difficult=max(2, label.difficult))
        for label, is_inside in zip(labels, inside, strict=True)
    ]
    return entry._replace(area=area.plus(quads[inside, None]), label_file=LabelFile(labels))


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
    zones = zones_among(labels)
    listing.pass_over([layer.path for layer in zones], "layer of zones and not of objects")
    layers = {path: [x for x in found if x not in zones] for path, found in layers.items()}
    layers = {path: found for path, found in layers.items() if found}
    labels = [layer for layer in labels if layer not in zones]
    name_classes(labels, options.class_field)
    reader = _Reader(folder, layers, listing)
    splits = dict(zip(images, folder.splits_by_name(images), strict=True))
    by_image = {i: reader.entries(i, splits[i]) for i in images if not reader.has_own_file(i)}
    reader.taken = set(reader.claimed)
    by_image |= {i: reader.entries(i, splits[i]) for i in images if i not in by_image}
    entries = [entry for image in images for entry in by_image[image]]
    if not reader.has_map:
        raise DataError(f"{folder.root} has no georeferenced raster to place its polygons on")
    split_by_paths(folder, entries, listing)
    _settle_inferred_areas(listing)
    listing.problems += [problem for layer in labels for problem in reader.problems(layer)]
    return listing


def _settle_inferred_areas(listing: Listing) -> None:
    """Say where they are used. A raster of val or test is scored whole, or it could flatter."""
    kind = (
        "raster whose labels leave a large part empty. Objects there are not taught as background; "
        "an aoi file says what was labelled"
    )
    for split, entries in listing.splits.items():
        for position, entry in enumerate(entries):
            if entry.area and entry.area_is_inferred and entry.image:
                if split in ("val", "test"):
                    entries[position] = entry._replace(area=None, area_is_inferred=False)
                else:
                    share = f"{entry.area.cells.mean():.0%} looks labelled"
                    listing.problems.append(Problem(kind, entry.image, None, share))
