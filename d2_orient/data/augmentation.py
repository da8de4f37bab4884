"""Cutting one randomly turned, scaled and tinted crop from a scene, as a single affine warp."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import cv2
import numpy as np

from ..tiling import Pixels, Resize, warp
from ..tiling.resampling import UNIT_SQUARE
from .rasters import Bands
from .sampling import Place

_MIRRORS = [np.diag([x, y]) for x in (1.0, -1.0) for y in (1.0, -1.0)]
_SYMMETRIES = _MIRRORS + [mirror[::-1] for mirror in _MIRRORS]  # every flip and quarter turn
_LEVELS = np.linspace(0, 1, 256, dtype=np.float32)[:, None, None]

Tones = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Warp:
    """The map ``turn @ base @ point + shift`` from scene pixels to crop pixels."""

    base: np.ndarray  # [2, 2] scale, flips and quarter turns
    turn: np.ndarray  # [2, 2] the free rotation
    shift: np.ndarray  # [2]

    def quads(self, quads: np.ndarray, upright: np.ndarray) -> np.ndarray:
        """Move ``[N, 4, 2]`` labels. Those marked `upright` do not follow the free rotation."""
        linear = self.turn @ self.base
        centres = quads.mean(1, keepdims=True)
        spokes = quads - centres
        spokes = np.where(upright[:, None, None], spokes @ self.base.T, spokes @ linear.T)
        return centres @ linear.T + self.shift + spokes

    def in_scene(self, points: np.ndarray) -> np.ndarray:
        """Where ``[..., 2]`` points of the crop lie in the scene."""
        return (points - self.shift) @ np.linalg.inv(self.turn @ self.base).T

    def extent(self, place: Place) -> np.ndarray:
        """The width and height that a crop needs to hold the outline of a `place`."""
        if place.outline is None:
            return np.zeros(2)
        return np.ptp(place.outline @ (self.turn @ self.base).T, axis=0)

    def placed(self, place: Place, size: np.ndarray, rng: np.random.Generator) -> "Warp":
        """The same, moved so that a crop of this (width, height) shows the `place`."""
        if place.outline is not None:
            outline, shares = place.outline, rng.random(2)
        else:
            # Overshooting the range gives a scene's edges their fair share of the crops.
            outline = UNIT_SQUARE * (place.scene.width, place.scene.height)
            shares = rng.uniform(-0.15, 1.15, 2).clip(0, 1)
        # Whichever of the outline and the crop is the smaller lies inside the other.
        outline = outline @ (self.turn @ self.base).T
        start, end = outline.min(0), outline.max(0)
        return Warp(self.base, self.turn, np.round(shares * (size - (end - start)) - start))

    def pixels(
        self, image: Pixels, level: int, size: np.ndarray, tones: Tones, fill: tuple[float, ...]
    ) -> np.ndarray:
        """The crop of this (width, height), from the scene's `image` at a level of its pyramid."""
        return warp(image, self.turn @ self.base * 2**level, self.shift, size, fill, tones)


@dataclass(frozen=True)
class Augmentation:
    """Draws warps and tone curves. The fields are the keys of ``ORIENT.AUGMENT``."""

    scales: tuple[float, ...] = (1.0,)
    resize: Resize = field(default_factory=Resize)
    jitter: tuple[float, float] = (1.0, 1.0)
    flip: bool = False
    rotate: float = 0.0
    plain: float = 0.0
    color: float = 0.0

    def warp(self, place: Place, rng: np.random.Generator) -> Warp:
        """The scale and the turn of a crop. It is still to be `Warp.placed`."""
        scene, plain = place.scene, self.plain and rng.random() < self.plain
        (low, high), rotate = ((1.0, 1.0), 0.0) if plain else (self.jitter, self.rotate)
        scale = self.scales[rng.integers(len(self.scales))] * low * (high / low) ** rng.random()
        factors = self.resize.factors(scene.height, scene.width, scene.pixel_size) / 2**place.level
        base = scale * _SYMMETRIES[rng.integers(len(_SYMMETRIES)) if self.flip else 0] * factors
        angle = rng.uniform(-math.pi, math.pi) if rng.random() < rotate else 0.0
        turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        return Warp(base, turn, np.zeros(2))

    def tones(self, bands: Bands, rng: np.random.Generator) -> Tones:
        """A function of pixels that jitters their gain, gamma and tint."""
        if not self.color:
            return np.asarray
        factors = np.exp(rng.uniform(-self.color, self.color, 2 + len(bands.mean)))
        gamma, gains = float(factors[0]), (factors[1] * factors[2:] ** 0.25).astype(np.float32)
        low, high = bands.range

        def toned(pixels: np.ndarray) -> np.ndarray:
            if pixels.dtype == np.uint8:
                table = (_LEVELS**gamma * gains * 255 + 0.5).clip(0, 255).astype(np.uint8)
                return np.atleast_3d(cv2.LUT(np.asarray(pixels), table))
            shares = (pixels - low) / (high - low)
            return np.copysign(abs(shares) ** gamma, shares) * (gains * (high - low)) + low

        return toned
