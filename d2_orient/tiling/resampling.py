"""Cutting a scaled or turned piece from a scene, touching only the pixels under it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import cv2
import numpy as np
from detectron2.config import CfgNode

from ..errors import DataError

PixelSize = tuple[float, float]  # metres on the ground, along a row and down a column

UNIT_SQUARE = np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]])
_STRIP_PIXELS = 1 << 24
_MOST_ENLARGED, _MOST_SHRUNK = 10, 200
_SAME_RESOLUTION = 0.03  # a smaller difference is not worth resampling for


class Pixels(Protocol):
    """An ``[H, W, bands]`` array, or a file that is sliced like one."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Height, width and bands."""

    def __getitem__(self, index: Any, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Resize:
    """How a scene's pixels become the network's: the keys of ``ORIENT.INPUT``."""

    scale: float = 1.0
    longer_side: int = 0
    resolution: float = 0.0
    resolution_range: tuple[float, ...] = ()

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "Resize":
        """That of a config."""
        keys = cfg.ORIENT.INPUT
        return cls(
            keys.SCALE or 1.0,
            keys.LONGER_SIDE,
            max(0.0, keys.RESOLUTION),
            tuple(keys.RESOLUTION_RANGE),
        )

    def factors(self, height: int, width: int, pixel_size: PixelSize | None = None) -> np.ndarray:
        """The factors in x and y for a scene of this size. They make its pixels square."""
        factors = np.ones(2)
        if pixel_size:
            # Without a resolution the coarser side stays, as finer pixels would show nothing more.
            finest, coarsest = self.resolution_range or (0, 0)
            within = min(max(*pixel_size, finest), coarsest)
            target = 0 if self.longer_side else self.resolution or within
            ratios = np.array(pixel_size) / (target or max(pixel_size))
            if not 1 / _MOST_SHRUNK < ratios.min() <= ratios.max() < _MOST_ENLARGED:
                wanted = f"the model's {target:.3g} m" if target else "square"
                setting = "RESOLUTION -1" if self.resolution else 'RESOLUTION_RANGE "()"'
                advice = f", or set ORIENT.INPUT.{setting} to keep their size" * bool(target)
                raise DataError(
                    f"pixels of {pixel_size[0]:.3g} by {pixel_size[1]:.3g} m are too far from "
                    f"{wanted} to resample. Check the raster's georeferencing{advice}"
                )
            if abs(ratios[0] / ratios[1] - 1) < _SAME_RESOLUTION:
                ratios[:] = ratios.mean()
            factors = ratios if abs(ratios - 1).max() > _SAME_RESOLUTION else factors
        if self.longer_side:
            factors *= self.longer_side / max(factors * (width, height))
        return factors * self.scale


def warp(
    image: Pixels,
    linear: np.ndarray,
    shift: np.ndarray,
    size: Sequence[int] | np.ndarray,
    fill: Sequence[float] | None = None,
    adjust: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> np.ndarray:
    """The piece of this (width, height) in which a scene's point lies at ``linear @ p + shift``.

    Beyond the scene is `fill`, or else its edge repeated. `adjust` maps the scene's values first.
    """
    image, reduction = coarsest(image, np.linalg.norm(linear, axis=0).max())
    linear = linear * reduction
    step = max(1, int(1 / np.linalg.norm(linear, axis=0).max() + 1e-6))
    seen = (UNIT_SQUARE * size - shift) @ np.linalg.inv(linear).T
    limits = np.array(image.shape[1::-1])
    start = (seen.min(0) - 2 * step).clip(0, limits - 1).astype(int) // step * step
    end = (seen.max(0) + 3 * step).clip(1, limits).astype(int)
    source = adjust(averaged(image, start, end, step))
    # Labels put a pixel's centre at 0.5; OpenCV puts it at 0.
    matrix = np.column_stack([linear * step, linear @ (start + step / 2) + shift - 0.5])
    border = cv2.BORDER_REPLICATE if fill is None else cv2.BORDER_CONSTANT
    width, height = map(int, size)

    def warped(bands: slice) -> np.ndarray:
        value = () if fill is None else tuple(fill[bands])
        return cv2.warpAffine(
            source[..., bands], matrix, (width, height), borderMode=border, borderValue=value
        )

    return _four_bands_at_a_time(warped, image.shape[2])


def coarsest(image: Pixels, scale: float) -> tuple[Pixels, np.ndarray]:
    """The smallest overview of a file that has the detail for `scale`, or else the image itself.

    The second result says how many times smaller it is, in x and y.
    """
    if scale > 0.5 + 1e-6 or not hasattr(image, "overview"):
        return image, np.ones(2)
    overview = image.overview(1 / scale + 1e-6)
    return overview, np.divide(image.shape[1::-1], overview.shape[1::-1])


def _four_bands_at_a_time(make: Callable[[slice], np.ndarray], count: int) -> np.ndarray:
    """OpenCV takes up to four bands, and drops the axis of a single one."""
    parts = [np.atleast_3d(make(slice(first, first + 4))) for first in range(0, count, 4)]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, 2)


def averaged(image: Pixels, start: np.ndarray, end: np.ndarray, step: int) -> np.ndarray:
    """Between two corners, the mean of each square of `step` pixels, read a strip at a time."""
    (x0, y0), (x1, y1) = start.tolist(), end.tolist()
    if step == 1:
        return image[y0:y1, x0:x1]
    rows = step * max(1, _STRIP_PIXELS // (step * (x1 - x0)))
    strips = (image[y : min(y + rows, y1), x0:x1] for y in range(y0, y1, rows))
    return np.concatenate([shrunk(strip, step) for strip in strips])


def shrunk(pixels: np.ndarray, step: int) -> np.ndarray:
    """The mean of each square of `step` pixels. The edge is repeated to fill the last ones."""
    height, width, count = pixels.shape
    size, lacking = (-(-width // step), -(-height // step)), (0, -height % step, 0, -width % step)

    def part(bands: slice) -> np.ndarray:
        whole = pixels[..., bands]
        if any(lacking):
            whole = cv2.copyMakeBorder(whole, *lacking, cv2.BORDER_REPLICATE)
        return cv2.resize(whole, size, interpolation=cv2.INTER_AREA)

    return _four_bands_at_a_time(part, count)
