"""Images that are in memory already: NumPy arrays and PIL images."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from ...errors import DataError
from .picture import transparent
from .raster import Layout, WholeRaster, unreadable

_MOST_BANDS = 64


class ArrayRaster(WholeRaster):
    """``[H, W]`` or ``[H, W, bands]`` values, RGB for colour. Masked and NaN values are missing."""

    def __init__(self, image: Any, name: str) -> None:
        missing = None
        if isinstance(image, Image.Image):
            image, missing = _from_pillow(image, name)
        if not isinstance(image, np.ndarray):
            raise DataError(
                f"an image must be a path, a NumPy array or a PIL image, not {type(image).__name__}"
            )
        pixels = image[..., None] if image.ndim == 2 else image
        if pixels.ndim != 3 or not pixels.size or pixels.shape[2] > _MOST_BANDS:
            raise DataError(f"{name} must be [height, width, bands], not {list(image.shape)}")
        if pixels.dtype.kind not in "uif":
            raise DataError(f"{name} holds {pixels.dtype} values, which are no pixels")
        if pixels.dtype.kind == "f":
            pixels = np.ma.masked_invalid(pixels)
        missing = np.ma.getmaskarray(pixels) if np.ma.is_masked(pixels) else missing
        self._contents = np.require(np.ma.getdata(pixels), requirements=["C", "W"]), missing
        super().__init__(Path(name), len(pixels), pixels.shape[1], pixels.size)

    @property
    def _decoded(self) -> tuple[np.ndarray, np.ndarray | None]:
        return self._contents

    @property
    def layout(self) -> Layout:
        """Its bands. A fourth band of bytes that are all 255 is alpha."""
        layout, pixels = super().layout, self._contents[0]
        opaque = layout[:2] == ("uint8", 4) and (pixels[..., 3] == 255).all()
        return layout._replace(colours=[0, 1, 2]) if opaque else layout


def _from_pillow(image: Image.Image, name: str) -> tuple[np.ndarray, np.ndarray | None]:
    """The pixels as its file would give them: upright, and with transparent ones missing."""
    try:
        image = ImageOps.exif_transpose(image)
        if image.has_transparency_data:
            pixels = np.array(image.convert("RGBA"))
            return pixels[..., :3], transparent(pixels[..., 3:])
        plain = image.mode in ("RGB", "L", "F") or image.mode.startswith("I")
        return np.array(image if plain else image.convert("RGB")), None
    except (OSError, ValueError) as error:
        raise unreadable(Path(name), error) from error
