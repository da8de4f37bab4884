"""Which library opens which file."""

from pathlib import Path

from . import picture, windowed
from .raster import Raster

IMAGE_SUFFIXES = picture.SUFFIXES + windowed.SUFFIXES


def open_raster(path: Path) -> Raster:
    """Read a file's header. A picture whose ``.aux.xml`` gives it a CRS is opened as a raster."""
    sidecar = Path(f"{path}.aux.xml")
    mapped = sidecar.is_file() and b"<SRS" in sidecar.read_bytes()
    if mapped or path.suffix.lower() in windowed.SUFFIXES:
        return windowed.WindowedRaster(path)
    return picture.Picture(path)
