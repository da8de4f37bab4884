"""Writing an image again in another format, without loss."""

from pathlib import Path
from xml.sax.saxutils import escape

import cv2
import numpy as np

from ...errors import ImageError
from ...system.extras import require
from .companions import opened_by_gdal
from .raster import Raster


def write_png(raster: Raster, path: Path) -> None:
    """Write grey or RGB pixels upright, with alpha for missing ones and any grid beside them."""
    pixels, missing = raster.read(slice(None), slice(None), raster.layout.colours)
    pixels = pixels[..., ::-1]
    if missing is not None and missing.any():
        alpha = ~missing.any(2, keepdims=True) * pixels.dtype.type(np.iinfo(pixels.dtype).max)
        pixels = np.dstack([np.broadcast_to(pixels, (*pixels.shape[:2], 3)), alpha])
    path.write_bytes(cv2.imencode(".png", np.ascontiguousarray(pixels))[1].data)
    if grid := raster.georeference:
        a, b, c, d, e, f = grid.transform
        Path(f"{path}.aux.xml").write_text(
            f"<PAMDataset>\n  <SRS>{escape(grid.crs)}</SRS>\n"
            f"  <GeoTransform>{c}, {a}, {b}, {f}, {d}, {e}</GeoTransform>\n</PAMDataset>\n",
            encoding="utf-8",
        )


def write_tiff(source: Path, path: Path) -> None:
    """Write any raster that GDAL reads as one GeoTIFF."""
    options = {"tiled": True, "compress": "deflate", "bigtiff": "if_safer"}
    with opened_by_gdal(source) as file:
        try:
            require("rasterio.shutil").copy(file, path, driver="GTiff", **options)
        except Exception as error:  # GDAL's errors have no public base class
            raise ImageError(f"{source} could not be copied as a GeoTIFF: {error}") from error
