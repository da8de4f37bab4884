"""The other files that an image's pixels, mask and place on the map come from."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...system.extras import require
from .arrays import ArrayRaster
from .mosaic import Mosaic
from .opening import open_raster
from .picture import Picture
from .raster import Raster
from .remote import RemotePath

_AFTER_NAME = (".aux.xml", ".msk", ".msk.aux.xml")
_AFTER_STEM = (".wld", ".prj", ".tab", ".aux", ".rpb", ".imd", "_rpc.txt")
# These drivers fetch their pixels from elsewhere, and do not list where.
_INDIRECT_DRIVERS = {"GTI", "GDALG", "STACIT", "STACTA", "WCS", "WMS", "WMTS"}


def _places(image: Path) -> list[str]:
    """Where GDAL looks for each kind of sidecar. ``a.png`` has the world file ``a.pgw``."""
    stem, suffix = os.path.splitext(image)  # noqa: PTH122, as it is asked of every image
    world = [f"{suffix[:2]}{suffix[-1:]}w".lower(), f"{suffix}w".lower()]
    return [
        base + spelling
        for base, endings in ((str(image), _AFTER_NAME), (stem, (*world, *_AFTER_STEM)))
        for ending in endings
        for spelling in (ending, ending.upper())
    ]


def sidecars(image: Path, copy: Path | None = None) -> dict[Path, Path]:
    """The files beside `image` that georeference or mask it, each with its place beside `copy`."""
    new, found = _places(copy or image), dict[Path, Path]()
    for index, place in enumerate(_places(image)):
        if os.access(place, os.F_OK):
            found[Path(place)] = Path(new[index - index % 2])  # in lower case
    return found


@contextmanager
def opened_by_gdal(path: Path) -> Iterator[Any]:
    """A rasterio file, for its header."""
    with warnings.catch_warnings(action="ignore"):  # of files without georeferencing
        file = require("rasterio").open(path.absolute())
    with file:
        yield file


def source_files(raster: Raster) -> list[Path] | None:
    """All files of a raster, through VRTs of any depth, or None if not all can be told."""
    if isinstance(raster, Mosaic):
        parts = [source_files(open_raster(tile.path)) for tile in raster.tiles]
        return None if None in parts else [file for part in parts for file in part or ()]
    if isinstance(raster, ArrayRaster) or isinstance(raster.path, RemotePath):
        return None
    files = {raster.path, *sidecars(raster.path)}
    waiting, followed = [] if isinstance(raster, Picture) else [raster.path], set()
    while waiting:
        if (real := (path := waiting.pop()).resolve()) in followed:
            continue
        followed.add(real)
        if not path.is_file():
            return None
        try:
            with opened_by_gdal(path) as file:
                driver, listed = file.driver, list(map(Path, file.files))
        except require("rasterio.errors").RasterioError:  # a sidecar, or a VRT's raw values
            continue
        if driver in _INDIRECT_DRIVERS:
            return None
        files.update(listed)
        waiting += listed if driver == "VRT" else []
    return sorted(files) if all(file.exists() for file in files) else None
