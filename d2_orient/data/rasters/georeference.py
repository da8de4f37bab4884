"""Between a raster's pixels, its map, longitude and latitude, and metres on the ground."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import DataError
from ...system.extras import require
from ...tiling import PixelSize

LON_LAT = "OGC:CRS84"

_RADIUS, _ECCENTRICITY_SQUARED = 6378137.0, 6.69437999014e-3  # WGS 84


@dataclass(frozen=True)
class Georeference:
    """Where a pixel grid lies. Points are ``[..., 2]`` arrays, with x or longitude first."""

    transform: tuple[float, ...]  # x = a * column + b * row + c, y = d * column + e * row + f
    crs: str  # WKT

    @classmethod
    def of(cls, crs: Any, transform: Any) -> "Georeference | None":
        """That of rasterio's CRS and transform, if they are a grid and a CRS on the Earth."""
        if not crs or transform.is_identity or transform.is_degenerate:
            return None
        on_earth = crs.is_projected or crs.is_geographic
        return cls(tuple(transform)[:6], crs.to_wkt()) if on_earth else None

    def to_map(self, points: np.ndarray) -> np.ndarray:
        """From pixels to the raster's CRS."""
        matrix = np.reshape(self.transform, (2, 3))
        return points @ matrix[:, :2].T + matrix[:, 2]

    def starting_at(self, x: int, y: int) -> "Georeference":
        """That of a window whose first pixel is this one."""
        (a, b, _, d, e, _), (c, f) = self.transform, self.to_map(np.array([x, y])).tolist()
        return Georeference((a, b, c, d, e, f), self.crs)

    def to_pixels(self, points: np.ndarray) -> np.ndarray:
        """The reverse of `to_map`."""
        matrix = np.reshape(self.transform, (2, 3))
        return (points - matrix[:, 2]) @ np.linalg.inv(matrix[:, :2]).T

    def to_lon_lat(self, points: np.ndarray) -> np.ndarray:
        """From pixels to degrees on WGS 84."""
        return reprojected(self.to_map(points), self.crs, LON_LAT)

    def pixel_size(self, x: float, y: float) -> PixelSize:
        """That of the pixel at this place."""
        steps = metres_from_first(self.to_lon_lat(np.array([[x, y], [x + 1, y], [x, y + 1]])))
        along, down = np.linalg.norm(steps[1:], axis=1).tolist()
        return along, down


def projection_file(image: Path) -> Path | None:
    """The ``.prj`` that gives the CRS of an image's world file, if both lie beside it."""
    ending = image.suffix.lower()
    worlds = (f"{ending[:2]}{ending[-1:]}w", f"{ending}w", ".wld")

    def beside(endings: Iterable[str]) -> Path | None:
        spellings = (image.with_suffix(own) for e in endings for own in (e, e.upper()))
        return next((path for path in spellings if path.is_file()), None)

    projection = beside([".prj"])
    return projection if projection and ending and beside(worlds) else None


def reprojected(points: np.ndarray, source: str, target: str) -> np.ndarray:
    """The same points in another CRS."""
    if source == target or not points.size:
        return points
    transform = require("rasterio.warp").transform
    try:
        moved = np.array(transform(source, target, *points.reshape(-1, 2).T))
    except Exception as error:  # GDAL's errors have no public base class
        raise DataError(f"the coordinates do not fit their CRS: {error}") from error
    return moved.T.reshape(points.shape)


def metres_from_first(lon_lat: np.ndarray) -> np.ndarray:
    """East and north of the first point of each ``[..., P, 2]`` set of nearby points."""
    steps = np.radians((lon_lat - lon_lat[..., :1, :] + 180) % 360 - 180)
    latitude = np.radians(lon_lat[..., 1:].mean(-2, keepdims=True))
    squash = 1 - _ECCENTRICITY_SQUARED * np.sin(latitude) ** 2
    east = _RADIUS * np.cos(latitude) / squash**0.5
    north = _RADIUS * (1 - _ECCENTRICITY_SQUARED) / squash**1.5
    return steps * np.concatenate([east, north], -1)
