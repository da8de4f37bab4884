"""JPEG, PNG and the like, which are decoded whole and turned upright by their EXIF orientation."""

import threading
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from .missing import is_mask
from .raster import Raster, WholeRaster, unreadable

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


class Picture(WholeRaster):
    """Grey or RGB, of 8 or 16 bits. Pixels with an alpha of 0 are missing."""

    def __init__(self, path: Path) -> None:
        try:
            with _header(path) as image:
                width, height = image.size
                self._transparent = image.has_transparency_data
                self._grey = image.mode == "LA"
                if "exif" in image.info:
                    stated = image.getexif().get(ExifTags.Base.Orientation, 1)
                    self.orientation = stated if stated in range(1, 9) else 1
        except (OSError, SyntaxError, ValueError) as error:
            raise unreadable(path, error) from error
        if self.orientation > 4:
            width, height = height, width
        super().__init__(path, height, width, _MOST_PIXELS)

    @cached_property
    def _decoded(self) -> tuple[np.ndarray, np.ndarray | None]:
        """The colours, and where any are missing."""
        flags = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH
        try:
            contents = np.fromfile(self.path, np.uint8)
            pixels = cv2.imdecode(contents, cv2.IMREAD_UNCHANGED if self._transparent else flags)
        except (OSError, cv2.error) as error:
            raise unreadable(self.path, error) from error
        if pixels is None:
            raise unreadable(self.path, "it is damaged or cut short")
        if self._transparent:  # the only mode that keeps alpha does not heed EXIF
            pixels = pixels.swapaxes(0, 1) if self.orientation > 4 else pixels
            pixels = np.flip(pixels, tuple(np.flatnonzero(_mirrored(self)[::-1])))
        if pixels.ndim == 2:
            return np.ascontiguousarray(pixels[..., None]), None
        if pixels.shape[2] == 3:
            return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, dst=np.ascontiguousarray(pixels)), None
        colours = pixels[..., :1].copy() if self._grey else cv2.cvtColor(pixels, cv2.COLOR_BGRA2RGB)
        return colours, transparent(pixels[..., 3:])


def transparent(alpha: np.ndarray) -> np.ndarray | None:
    """The pixels that an alpha band marks as missing, if any."""
    return alpha == 0 if not alpha.all() and is_mask(alpha[::4, ::4]) else None


def _mirrored(raster: Raster) -> list[bool]:
    """Whether x and y are reversed in turning an image upright, after any swap of the two."""
    return [raster.orientation in (2, 3, 6, 7), raster.orientation in (3, 4, 7, 8)]


def turned_upright(points: np.ndarray, raster: Raster) -> np.ndarray:
    """Move ``[..., 2]`` points from the pixels as they are stored to the upright image."""
    points = points[..., ::-1] if raster.orientation > 4 else points
    return np.where(_mirrored(raster), (raster.width, raster.height) - points, points)
