"""Which library opens which file."""

import re
from pathlib import Path

from . import picture, windowed
from .georeference import projection_file
from .raster import Raster, unreadable
from .remote import RemotePath

PICTURE_SUFFIXES = (*picture.SUFFIXES, ".jpe", ".pgm", ".pnm", ".ppm")
_RASTERS = (*windowed.SUFFIXES, ".bil", ".bip", ".bsq", ".img", ".j2k", ".nitf", ".ntf", ".pix")
IMAGE_SUFFIXES = PICTURE_SUFFIXES + _RASTERS  # what counts as an image in a folder

_PICTURE_SIGNATURE = re.compile(rb"\x89PNG|\xff\xd8\xff|BM|GIF8|RIFF....WEBP|....ftypavif", re.S)


def open_raster(path: Path) -> Raster:
    """Read a file's header. GDAL opens all but pictures, and those too if it has more to tell."""
    if not isinstance(path, RemotePath) and _is_picture(path) and not _has_gdal_sidecar(path):
        return picture.Picture(path)
    return windowed.WindowedRaster(path)


def _is_picture(path: Path) -> bool:
    if (suffix := path.suffix.lower()) in IMAGE_SUFFIXES:
        return suffix in PICTURE_SUFFIXES
    try:
        with path.open("rb") as stream:
            return _PICTURE_SIGNATURE.match(stream.read(12)) is not None
    except OSError as error:
        raise unreadable(path, error) from error


def _has_gdal_sidecar(path: Path) -> bool:
    """Whether a file beside a picture gives it a CRS, a nodata value or a mask."""
    settings = Path(f"{path}.aux.xml")
    if settings.is_file() and re.search(b"<SRS|<NoDataValue", settings.read_bytes()):
        return True
    return Path(f"{path}.msk").is_file() or projection_file(path) is not None
