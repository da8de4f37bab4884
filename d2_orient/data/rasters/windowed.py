"""GeoTIFF, JPEG 2000 and VRT, which are read by window through rasterio."""

import os
import warnings
from functools import cached_property
from pathlib import Path

import numpy as np

from ...errors import ImageError
from ...extras import require
from .georeference import Georeference
from .raster import Layout, Raster, unreadable

SUFFIXES = (".jp2", ".tif", ".tiff", ".vrt")

_MOST_PIXELS = 1 << 36
_CACHE_MB = "384"  # holds a row of windows; GDAL would take a twentieth of the machine's memory
_RGB = ("red", "green", "blue")


class WindowedRaster(Raster):
    """Any number of bands of any real type. A palette is expanded to RGB."""

    def __init__(self, path: Path) -> None:
        os.environ.setdefault("GDAL_CACHEMAX", _CACHE_MB)
        rasterio = require("rasterio")
        self._errors = rasterio.errors.RasterioError, rasterio.errors.CRSError, UnicodeError
        try:
            with warnings.catch_warnings(action="ignore"):  # of files without georeferencing
                self._file = file = rasterio.open(path.absolute())
            super().__init__(path, file.height, file.width, _MOST_PIXELS)
            self.georeference = Georeference.of(file)
        except self._errors as error:
            raise unreadable(path, error) from error
        if not file.count or "complex" in file.dtypes[0] or len(set(file.dtypes)) > 1:
            raise ImageError(f"{path} needs bands of one real type, but has {list(file.dtypes)}")
        self.files = [Path(name) for name in file.files]
        self._roles = [role.name for role in file.colorinterp]

    @cached_property
    def _palette(self) -> np.ndarray | None:
        if self._roles != ["palette"]:
            return None
        table = np.zeros((1 << 16, 3), np.uint8)
        for index, colour in self._file.colormap(1).items():
            table[index] = colour[:3]
        return table

    @cached_property
    def layout(self) -> Layout:
        """Its bands."""
        if self._palette is not None:
            return Layout("uint8", 3, [0, 1, 2])
        roles = self._roles
        colours = [i for i, role in enumerate(roles) if role != "alpha" or not self._is_mask(i)]
        if sorted(roles[i] for i in colours) == sorted(_RGB):
            colours = [roles.index(role) for role in _RGB]
        return Layout(self._file.dtypes[0], len(roles), colours)

    def _is_mask(self, band: int) -> bool:
        """GDAL calls the fourth band of an 8-bit file alpha, even if it is near-infrared."""
        rows, columns = (slice(max(0, n // 2 - 128), n // 2 + 128) for n in self._file.shape)
        values = self._values(rows, columns, [band])
        return ((values == 0) | (values == values.max())).mean() > 0.5

    def _window(self, rows: slice, columns: slice) -> tuple[tuple[int, int], ...]:
        return rows.indices(self.height)[:2], columns.indices(self.width)[:2]

    def _values(self, rows: slice, columns: slice, bands: list[int]) -> np.ndarray:
        (y0, y1), (x0, x1) = window = self._window(rows, columns)
        values = np.empty((y1 - y0, x1 - x0, len(bands)), self._file.dtypes[0])
        try:
            self._file.read([b + 1 for b in bands], window=window, out=values.transpose(2, 0, 1))
        except self._errors as error:
            raise unreadable(self.path, error.__cause__ or error) from error
        return values

    def read(
        self, rows: slice, columns: slice, bands: list[int]
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Pixels under a mask or alpha of 0 are missing, and so are NaN and the nodata value.

        That value is left alone in 8-bit files, where it is also the white of real objects.
        """
        if self._palette is not None:
            return self._palette[:, bands][self._values(rows, columns, [0])[..., 0]], None
        values, file = self._values(rows, columns, bands), self._file
        masks = []
        flags = {flag.name for flag in file.mask_flag_enums[bands[0]]}
        alpha_is_data = "alpha" in flags and file.count - 1 in (*bands, *self.layout.colours)
        if "per_dataset" in flags and not alpha_is_data:
            try:
                valid = file.read_masks(bands[0] + 1, window=self._window(rows, columns))
            except self._errors as error:
                raise unreadable(self.path, error.__cause__ or error) from error
            masks.append(valid[..., None] == 0)
        if values.dtype.kind == "f":
            masks.append(~np.isfinite(values))
        if file.nodata is not None and values.dtype != np.uint8:
            equal = values == file.nodata
            masks.append(equal if file.nodata else equal.all(2, keepdims=True))  # 0 is also dark
        missing = None
        for mask in masks:
            missing = mask if missing is None else missing | mask
        return values, missing
