"""Fitting a raster's bands and values to those that a model takes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from detectron2.config import CfgNode

from ...errors import DataError
from ...tiling import Area
from .raster import Raster

_SAY_THE_RANGE = (
    "Say which values stand for those two, with --value-range LOW HIGH or ORIENT.INPUT.VALUE_RANGE"
)
_FAINT = 200  # values this many times smaller than the model's are in other units


def check_values(sample: np.ndarray, expected: Sequence[float], name: object) -> None:
    """Refuse an image if a `sample` of its values is plainly in other units than the model's."""
    values, (low, high) = sample[np.isfinite(sample)], expected
    values = values[values > values.min(initial=np.inf)]  # the lowest may be undeclared nodata
    if not values.size:
        return
    span, middle = high - low, np.median(values)
    if not low - span <= middle <= high + span or abs(values).max() < max(-low, high) / _FAINT:
        raise DataError(
            f"{name} holds values from {values.min():.4g} to {values.max():.4g}, but the model "
            f"takes {low:.4g} to {high:.4g}. {_SAY_THE_RANGE}"
        )


@dataclass(frozen=True)
class View:
    """Some bands of a raster, sliced like an array: 8-bit as they are, and all else as float32."""

    raster: Raster
    bands: list[int]
    fill: tuple[float, ...]  # stands in for missing values
    stretch: tuple[tuple[float, ...], tuple[float, ...]] | None = None  # from a range, to a range
    floor: float | None = None  # lower values are nodata that the file does not declare, as -9999
    area: Area | None = None  # the part to search

    @property
    def dtype(self) -> type:
        """That of its slices."""
        return np.uint8 if self.raster.layout.dtype == "uint8" and not self.stretch else np.float32

    def overview(self, factor: float) -> "View":
        """The same of the file's smallest overview that is at most `factor` times smaller."""
        return replace(self, raster=self.raster.overview(factor))

    @property
    def shape(self) -> tuple[int, int, int]:
        """Height, width and bands."""
        return self.raster.height, self.raster.width, len(self.bands)

    def __getitem__(self, index: tuple[slice, slice]) -> np.ndarray:
        pixels, missing = self.raster.read(*index, self.bands)
        if pixels.dtype != np.uint8 or self.stretch:
            with np.errstate(over="ignore"):
                pixels = pixels.astype(np.float32, copy=False)
        if self.floor is not None and (sunk := pixels < self.floor).any():
            missing = sunk if missing is None else missing | sunk
        if self.stretch:
            (low, high), (floor, ceiling) = self.stretch
            pixels = (pixels.clip(low, high) - low) * ((ceiling - floor) / (high - low)) + floor
        if missing is not None and missing.any():
            pixels = np.where(missing, np.array(self.fill).astype(pixels.dtype), pixels)
        return pixels


@dataclass(frozen=True)
class Bands:
    """What a model takes. The fields are ``MODEL.PIXEL_MEAN`` and keys of ``ORIENT.INPUT``."""

    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    dtype: str = "uint8"
    range: tuple[float, ...] = (0.0, 255.0)
    chosen: tuple[int, ...] = ()
    value_range: tuple[float, ...] = ()

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "Bands":
        """Those of a config."""
        keys = cfg.ORIENT.INPUT
        return cls(
            mean=tuple(cfg.MODEL.PIXEL_MEAN),
            dtype=keys.DTYPE or "uint8",
            range=tuple(keys.RANGE),
            chosen=tuple(keys.BANDS),
            value_range=tuple(keys.VALUE_RANGE),
        )

    def view(self, raster: Raster) -> View:
        """`raster` as the model takes it. What cannot be told is refused, with the way to say."""
        bands, dtype = self._pick(raster), raster.layout.dtype
        if self.value_range:
            return View(raster, bands, self.mean, (self.value_range, self.range))
        if dtype != self.dtype and not dtype[:5] == self.dtype[:5] == "float":
            raise DataError(
                f"{raster.path} holds {dtype} values, but the model takes {self.dtype} from "
                f"{self.range[0]:g} to {self.range[1]:g}. {_SAY_THE_RANGE}"
            )
        if dtype == "uint8":
            return View(raster, bands, self.mean)
        bare = View(raster, bands, (math.nan,) * len(bands))
        sample = np.stack([bare[patch][::2, ::2] for patch in raster.patches(4, 64)])
        check_values(sample, self.range, raster.path)
        low, high = self.range
        return View(raster, bands, self.mean, floor=low - 2 * (high - low))

    def _pick(self, raster: Raster) -> list[int]:
        wanted, (_, count, colours) = len(self.mean), raster.layout
        if max(self.chosen, default=0) > count:
            raise DataError(
                f"{raster.path} has {count} bands, so no band {max(self.chosen)}: "
                f"choose {wanted} of them with --bands or ORIENT.INPUT.BANDS"
            )
        bands = [number - 1 for number in self.chosen] or colours
        if len(bands) == 1 and wanted == 3:
            return bands * 3
        if len(bands) == wanted:
            return bands
        if count == wanted and not self.chosen:
            return list(range(count))
        raise DataError(
            f"{raster.path} gives {len(bands)} bands, but the model takes {wanted}: "
            "list them, counting from 1, with --bands or ORIENT.INPUT.BANDS"
        )
