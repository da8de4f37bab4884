"""What every kind of image file offers."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...errors import DataError, ImageError
from ...tiling import PixelSize
from .georeference import Georeference
from .remote import RemotePath


class Layout(NamedTuple):
    """A file's bands."""

    dtype: str
    count: int  # type: ignore[assignment]
    colours: list[int]  # the bands that are not alpha, from 0; red, green and blue in that order


class Raster(ABC):
    """An image file whose header has been read. Its size is that of the upright image."""

    orientation = 1  # EXIF's
    date = ""  # what its metadata says of when it was taken
    georeference: Georeference | None = None

    def __init__(self, path: Path, height: int, width: int, most_pixels: int) -> None:
        if height * width > most_pixels:
            raise DataError(f"{path} is {width} x {height} px; the limit is {most_pixels:,} pixels")
        self.path = path
        self.height = height
        self.width = width
        self.files = [path]  # all that its pixels and place come from

    @property
    def pixel_size(self) -> PixelSize | None:
        """Metres on the ground at the centre, if it is georeferenced."""
        grid = self.georeference
        return grid.pixel_size(self.width / 2, self.height / 2) if grid else None

    def overview(self, factor: float) -> "Raster":
        """The smallest copy in the file that is at most `factor` times smaller, or else itself."""
        return self

    def patches(self, count: int, side: int) -> list[tuple[slice, slice]]:
        """The rows and columns of up to `count` by `count` squares, spread over the whole image."""
        rows, columns = (
            np.unique(np.linspace(0, max(0, length - side), count).astype(int)).tolist()
            for length in (self.height, self.width)
        )
        return [(slice(y, y + side), slice(x, x + side)) for y in rows for x in columns]

    @property
    @abstractmethod
    def layout(self) -> Layout:
        """Its bands."""

    @abstractmethod
    def read(
        self, rows: slice, columns: slice, bands: list[int]
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """``[H, W, bands]`` values and, if any may be missing, a mask of those that are."""


class WholeRaster(Raster):
    """One whose pixels are all in memory at once."""

    @property
    @abstractmethod
    def _decoded(self) -> tuple[np.ndarray, np.ndarray | None]:
        """``[H, W, bands]`` values, and where any are missing."""

    @property
    def layout(self) -> Layout:
        """Its bands. Asking decodes it."""
        pixels, _ = self._decoded
        return Layout(pixels.dtype.name, pixels.shape[2], list(range(pixels.shape[2])))

    def read(
        self, rows: slice, columns: slice, bands: list[int]
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """A view of the decoded pixels, if the bands are all of them."""
        pixels, missing = self._decoded
        if missing is not None:
            missing = missing[rows, columns]
            missing = missing if missing.shape[2] == 1 else missing.take(bands, 2)
        pixels = pixels[rows, columns]
        return pixels if bands == list(range(pixels.shape[2])) else pixels.take(bands, 2), missing


def unreadable(path: Path, cause: object) -> ImageError:
    """The error for a file that cannot be opened or decoded."""
    cause = path.without_secrets(cause) if isinstance(path, RemotePath) else cause
    return ImageError(f"{path} cannot be read as an image: {cause}")
