"""Pixels from files: ordinary pictures through OpenCV, and rasters by window through GDAL."""

from .arrays import ArrayRaster
from .bands import Bands, View
from .decoded import DecodedImages
from .georeference import Georeference
from .opening import IMAGE_SUFFIXES, open_raster
from .raster import Raster

__all__ = [
    "IMAGE_SUFFIXES",
    "ArrayRaster",
    "Bands",
    "DecodedImages",
    "Georeference",
    "Raster",
    "View",
    "open_raster",
]
