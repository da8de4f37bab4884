"""JPEG, PNG and the like, which are decoded whole and turned upright by their EXIF orientation."""

import threading
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from .raster import Layout, Raster, unreadable

SUFFIXES = (".bmp", ".jfif", ".jpeg", ".jpg", ".png", ".webp")

_MOST_PIXELS = 1 << 30  # OpenCV's own limit
_PILLOW_LIMIT = threading.Lock()


def _header(path: Path) -> Image.Image:
    """Pillow's limit is below the size of real scenes. Nothing is decoded, and ours follows."""
    with _PILLOW_LIMIT:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return Image.open(path)
        finally:
            Image.MAX_IMAGE_PIXELS = limit


class Picture(Raster):
    """Grey or RGB, of 8 or 16 bits. Any alpha is dropped."""

    def __init__(self, path: Path) -> None:
        try:
            with _header(path) as image:
                width, height = image.size
                if "exif" in image.info:
                    stated = image.getexif().get(ExifTags.Base.Orientation, 1)
                    self.orientation = stated if stated in range(1, 9) else 1
        except (OSError, SyntaxError, ValueError) as error:
            raise unreadable(path, error) from error
        if self.orientation > 4:
            width, height = height, width
        super().__init__(path, height, width, _MOST_PIXELS)

    @cached_property
    def _pixels(self) -> np.ndarray:
        flags = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH
        try:
            pixels = cv2.imdecode(np.fromfile(self.path, np.uint8), flags)
        except (OSError, cv2.error) as error:
            raise unreadable(self.path, error) from error
        if pixels is None:
            raise unreadable(self.path, "it is damaged or cut short")
        if pixels.ndim == 2:
            return pixels[..., None]
        return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, dst=pixels)

    @property
    def layout(self) -> Layout:
        """Its bands. Asking decodes it."""
        count = self._pixels.shape[2]
        return Layout(self._pixels.dtype.name, count, list(range(count)))

    def read(self, rows: slice, columns: slice, bands: list[int]) -> tuple[np.ndarray, None]:
        """No pixel is ever missing."""
        pixels = self._pixels[rows, columns]
        return pixels if bands == self.layout.colours else pixels.take(bands, 2), None


def turned_upright(points: np.ndarray, raster: Raster) -> np.ndarray:
    """Move ``[..., 2]`` points from the pixels as they are stored to the upright image."""
    points = points[..., ::-1] if raster.orientation > 4 else points
    mirrored = [raster.orientation in (2, 3, 6, 7), raster.orientation in (3, 4, 7, 8)]
    return np.where(mirrored, (raster.width, raster.height) - points, points)
