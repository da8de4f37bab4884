"""Writing an image again in another format, without loss."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

import cv2
import numpy as np

from ...errors import ImageError
from ...system.extras import require
from ...tiling import Area, Window
from .companions import opened_by_gdal
from .georeference import Georeference
from .raster import Raster


def write_png(raster: Raster, path: Path) -> None:
    """Write grey or RGB pixels upright, with alpha for missing ones and any grid beside them."""
    _as_png(
        path, *raster.read(slice(None), slice(None), raster.layout.colours), raster.georeference
    )


def write_window(
    raster: Raster, window: Window, area: Area | None, folder: Path, stem: str, always: bool
) -> Path | None:
    """Write a window as a file, blank beyond any `area`. A blank one only if `always`."""
    (x0, y0, x1, y1), (dtype, _, colours) = window, raster.layout
    if area and not (always or area.within(*window)):
        return None
    pixels, missing = raster.read(slice(y0, y1), slice(x0, x1), colours)
    if area:
        beyond = ~area.holds(np.mgrid[x0:x1, y0:y1].T)[..., None]
        pixels, missing = pixels * ~beyond, beyond if missing is None else missing | beyond
    if missing is not None and missing.all() and not always:
        return None
    grid = raster.georeference and raster.georeference.starting_at(x0, y0)
    if dtype == "uint8" and len(colours) in (1, 3):
        _as_png(path := folder / f"{stem}.png", pixels, missing, grid)
    else:
        transform, crs = (grid.transform, grid.crs) if grid else ((1, 0, 0, 0, 1, 0), None)
        valid = None if missing is None else np.all(~missing, axis=2)
        write_geotiff(
            path := folder / f"{stem}.tif", pixels, transform, crs, valid, photometric="minisblack"
        )
    return path


def _as_png(
    path: Path, pixels: np.ndarray, missing: np.ndarray | None, grid: Georeference | None
) -> None:
    pixels = pixels[..., ::-1]
    if missing is not None and missing.any():
        alpha = ~missing.any(2, keepdims=True) * pixels.dtype.type(np.iinfo(pixels.dtype).max)
        pixels = np.dstack([np.broadcast_to(pixels, (*pixels.shape[:2], 3)), alpha])
    path.write_bytes(cv2.imencode(".png", np.ascontiguousarray(pixels))[1].data)
    if grid:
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


def write_geotiff(
    path: Path,
    pixels: np.ndarray,
    transform: Sequence[float],
    crs: str | None,
    valid: np.ndarray | None = None,
    **profile: Any,
) -> None:
    """Write ``[H, W, bands]`` pixels as a tiled GeoTIFF, with a mask of the `valid` ones."""
    rasterio = require("rasterio")
    path.parent.mkdir(parents=True, exist_ok=True)
    height, width, count = pixels.shape
    header = "GTiff", width, height, count, crs, rasterio.Affine(*transform), pixels.dtype
    profile = {"tiled": True, "compress": "deflate"} | profile
    with (
        warnings.catch_warnings(action="ignore"),
        rasterio.open(path, "w", *header, **profile) as file,
    ):
        file.write(pixels.transpose(2, 0, 1))
        if valid is not None and not valid.all():
            file.write_mask(valid)
