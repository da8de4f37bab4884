"""Learning a model's bands and normalisation from its training images."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...errors import DataError, ImageError
from .bands import View
from .opening import open_raster

_IMAGES = 16
_PATCHES, _PATCH_SIDE = 3, 256  # a grid of this many patches a side in each image


class Statistics(NamedTuple):
    """What some images hold."""

    dtype: str
    mean: list[float]
    std: list[float]
    range: tuple[float, float]

    @property
    def ordinary(self) -> bool:
        """Whether the images are 8-bit grey or RGB."""
        return self.dtype == "uint8" and len(self.mean) in (1, 3)


def measure(paths: Sequence[Path], chosen: Sequence[int] = ()) -> Statistics:
    """Sample evenly spaced images, in the `chosen` bands or all but alpha. Nodata is left out."""
    samples: dict[Path, tuple[str, np.ndarray]] = {}
    for path in paths[:: math.ceil(len(paths) / _IMAGES)]:
        try:
            samples[path] = _sample(path, chosen)
        except ImageError:  # training names it when it gets there
            if not samples and path == paths[:: math.ceil(len(paths) / _IMAGES)][-1]:
                raise
    widest = max(samples, key=lambda path: samples[path][1].shape[1])
    dtype, count = samples[widest][0], samples[widest][1].shape[1]
    for path, (own_dtype, values) in samples.items():
        if own_dtype != dtype or (values.shape[1] != count and (values.shape[1], count) != (1, 3)):
            raise DataError(
                f"{widest} has {count} bands of {dtype}, but {path} has {values.shape[1]} of "
                f"{own_dtype}. Training needs one type; ORIENT.INPUT.BANDS chooses among bands"
            )
    values = np.concatenate([np.broadcast_to(v, (len(v), count)) for _, v in samples.values()])
    values = values[np.isfinite(values).all(1)].astype(np.float64)
    if not len(values) or values.min() == values.max():
        return Statistics(dtype, [0.0] * count, [1.0] * count, (0.0, 255.0))
    low, high = (0, 255) if dtype == "uint8" else np.percentile(values, [0.1, 99.9])
    if low == high:
        low, high = values.min(), values.max()
    std = np.maximum(values.std(0), 1e-3 * (high - low))
    return Statistics(dtype, values.mean(0).tolist(), std.tolist(), (float(low), float(high)))


def _sample(path: Path, chosen: Sequence[int]) -> tuple[str, np.ndarray]:
    raster = open_raster(path)
    dtype, count, colours = raster.layout
    if max(chosen, default=0) > count:
        raise DataError(f"{path} has {count} bands, but ORIENT.INPUT.BANDS is {tuple(chosen)}")
    bands = [number - 1 for number in chosen] or colours
    as_floats = (0.0, 255.0), (0.0, 255.0)  # so that 8-bit values can be NaN too
    view = View(raster, bands, (math.nan,) * len(bands), as_floats if dtype == "uint8" else None)
    patches = (view[patch] for patch in raster.patches(_PATCHES, _PATCH_SIDE))
    return dtype, np.concatenate([patch[::4, ::4].reshape(-1, len(bands)) for patch in patches])
