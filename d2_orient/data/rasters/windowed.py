"""GeoTIFF, JPEG 2000 and VRT, which are read by window through rasterio."""

import functools
import itertools
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import ImageError
from ...system.extras import require
from .georeference import Georeference, projection_file
from .missing import MARGIN, holes, is_mask
from .raster import Layout, Raster, unreadable
from .remote import RemotePath

SUFFIXES = (".jp2", ".tif", ".tiff", ".vrt")

_MOST_PIXELS = 1 << 36
_RGB = ("red", "green", "blue")
_GDAL_SETTINGS = {
    "GDAL_CACHEMAX": "384",  # MB, a row of windows; GDAL would take a twentieth of the memory
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",  # that shortcut returns garbage for a file cut short
    "GDAL_READDIR_LIMIT_ON_OPEN": "50",  # in a fuller folder, it asks for each sidecar by name
    "GDAL_HTTP_CONNECTTIMEOUT": "30",  # s
    "GDAL_HTTP_LOW_SPEED_LIMIT": "1",  # byte a second, so that a silent server gives an error
    "GDAL_HTTP_LOW_SPEED_TIME": "60",
    "GDAL_HTTP_MAX_RETRY": "2",
    "GDAL_HTTP_RETRY_DELAY": "1",
}
_REMOTE = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",  # a bucket's listing may be huge
    "CPL_VSIL_CURL_NON_CACHED": "/vsi",  # or a later search could get the bytes of an older file
}
_DATE_TAG = re.compile("ACQUI.*(DATE|TIME)|DATE.*ACQUI|DATETIME", re.I)


class WindowedRaster(Raster):
    """Any number of bands of any real type. A palette is expanded to RGB.

    The pages of a TIFF are its bands if they are alike, as Ultralytics stores them.
    """

    def __init__(self, path: Path, **options: Any) -> None:
        """`options` are GDAL's for opening it."""
        for key, value in _GDAL_SETTINGS.items():
            os.environ.setdefault(key, value)
        rasterio = require("rasterio")
        self._errors = rasterio.errors.RasterioError, rasterio.errors.CRSError, UnicodeError
        try:
            remote = isinstance(path, RemotePath)
            with (
                warnings.catch_warnings(action="ignore"),
                rasterio.Env(**_REMOTE if remote else {}),
            ):
                address = path.address if isinstance(path, RemotePath) else path.absolute()
                self._file = file = rasterio.open(address, **options)
                names = file.subdatasets[1:] if file.driver == "GTiff" else []
                others = [rasterio.open(name) for name in names]
            super().__init__(path, file.height, file.width, _MOST_PIXELS)
            self.files = [Path(name) for name in file.files]
            tags = file.tags().items()
            self.date = " ".join(value for key, value in tags if _DATE_TAG.search(key))
            crs = file.crs
            if not (crs or remote) and (projection := projection_file(path)):
                crs = rasterio.crs.CRS.from_user_input(projection.read_text("utf-8-sig"))
                self.files.append(projection)
            self.georeference = Georeference.of(crs, file.transform)
        except self._errors as error:
            raise unreadable(path, error) from error
        if not file.count or "complex" in file.dtypes[0] or len(set(file.dtypes)) > 1:
            raise ImageError(f"{path} needs bands of one real type, but has {list(file.dtypes)}")
        alike = (page for page in others if (page.shape, page.dtypes) == (file.shape, file.dtypes))
        self._pages = [file, *alike]
        self._overviews: dict[int, Raster] = {}
        self._roles = [role.name for page in self._pages for role in page.colorinterp]

    def overview(self, factor: float) -> Raster:
        """The smallest copy in the file that is at most `factor` times smaller, or else itself."""
        factors = [] if self._pages[1:] else self._file.overviews(1)
        if not (fitting := [own for own in factors if own <= factor]):
            return self
        if (level := factors.index(max(fitting))) not in self._overviews:
            self._overviews[level] = WindowedRaster(self.path, overview_level=level)
            self._overviews[level].layout = self.layout  # type: ignore[misc]
        return self._overviews[level]

    @cached_property
    def _palette(self) -> np.ndarray | None:
        """``[colours, 4]``: red, green, blue and alpha."""
        if self._roles != ["palette"]:
            return None
        table = np.zeros((1 << 16, 4), np.uint8)
        for index, colour in self._file.colormap(1).items():
            table[index] = (*colour[:3], 0 if index == self._file.nodata else colour[3])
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
        sample = np.stack([self._values(*patch, [band]) for patch in self.patches(7, 32)])
        strips = (slice(top, top + 256) for top in range(0, self.height, 256))
        while not sample.any() and (rows := next(strips, None)):  # the imagery is a small island
            sample = self._values(rows, slice(None), [band])
        return is_mask(sample)

    def _window(self, rows: slice, columns: slice) -> tuple[tuple[int, int], ...]:
        return rows.indices(self.height)[:2], columns.indices(self.width)[:2]

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except self._errors as error:
            raise unreadable(self.path, error.__cause__ or error) from error

    def _values(self, rows: slice, columns: slice, bands: list[int]) -> np.ndarray:
        (y0, y1), (x0, x1) = window = self._window(rows, columns)
        values = np.empty((y1 - y0, x1 - x0, len(bands)), self._file.dtypes[0])
        planes, start, per_page = values.transpose(2, 0, 1), 0, self._file.count
        with self._reading():
            for page, own in itertools.groupby(bands, lambda band: band // per_page):
                numbers = [band % per_page + 1 for band in own]
                into = planes[start : (start := start + len(numbers))]
                self._pages[page].read(numbers, window=window, out=into)
        return values

    def read(
        self, rows: slice, columns: slice, bands: list[int]
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Pixels under a mask or alpha of 0 are missing, and so are NaN and the nodata value."""
        file, masks = self._file, []
        if self.layout.dtype == "uint8":
            values, missing = self._eight_bit(rows, columns, bands)
            masks += [] if missing is None else [missing]
        else:
            values = self._values(rows, columns, bands)
            if values.dtype.kind == "f":
                masks.append(~np.isfinite(values))
            if file.nodata is not None:
                equal = values == file.nodata
                masks.append(equal if file.nodata else equal.all(2, keepdims=True))  # 0 is dark too
        flags = {flag.name for flag in file.mask_flag_enums[0]}
        alpha_is_data = "alpha" in flags and file.count - 1 in (*bands, *self.layout.colours)
        if "per_dataset" in flags and not alpha_is_data:
            with self._reading():
                valid = file.read_masks(1, window=self._window(rows, columns))
            masks.append(valid[..., None] == 0)
        elif alpha := [i for i in self._masks if i not in bands]:  # GDAL puts nodata before alpha
            masks.append(self._values(rows, columns, alpha[:1]) == 0)
        return values, functools.reduce(np.logical_or, masks) if masks else None

    @property
    def _masks(self) -> list[int]:
        return [i for i in range(self.layout.count) if i not in self.layout.colours]

    def _eight_bit(
        self, rows: slice, columns: slice, bands: list[int]
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Here the nodata value is also the white or the black of real objects."""
        nodata, palette = self._file.nodata, self._palette
        if palette is not None:
            indices = self._values(rows, columns, [0])
            return palette[:, bands][indices[..., 0]], palette[indices, 3] == 0
        if nodata is None:
            return self._values(rows, columns, bands), None
        (y0, y1), (x0, x1) = self._window(rows, columns)
        top, left = max(0, y0 - MARGIN), max(0, x0 - MARGIN)
        values = self._values(slice(top, y1 + MARGIN), slice(left, x1 + MARGIN), bands)
        equal = functools.reduce(np.logical_and, (values == nodata).transpose(2, 0, 1))
        asked = slice(y0 - top, y1 - top), slice(x0 - left, x1 - left)
        return values[asked], holes(values, equal)[asked][..., None]
