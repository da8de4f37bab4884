"""Which library opens which file."""

from pathlib import Path

from . import picture, windowed
from .raster import Raster

IMAGE_SUFFIXES = picture.SUFFIXES + windowed.SUFFIXES


def open_raster(path: Path) -> Raster:
    """Read a file's header. A picture with GDAL's ``.aux.xml`` beside it is opened as a raster."""
    if path.suffix.lower() in windowed.SUFFIXES or Path(f"{path}.aux.xml").exists():
        return windowed.WindowedRaster(path)
    return picture.Picture(path)
