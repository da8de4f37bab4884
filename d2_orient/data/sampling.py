"""Choosing the scene, and the object in it, that a crop shows."""

from collections.abc import Sequence

import cv2
import numpy as np

from ..tiling import Resize
from .records import Scene


class CropSampler:
    """Draws scenes by their area, and objects by how much a crop on them adds."""

    def __init__(self, scenes: Sequence[Scene], resize: Resize, crop: int, balance: bool) -> None:
        """With `balance`, crowds and rare classes are favoured, and long objects get room."""
        self.scenes = scenes
        counts = np.array([len(scene.quads) for scene in scenes], int)
        self._ends = counts.cumsum()
        self._by_area = np.cumsum([float(scene.height * scene.width) for scene in scenes])
        # A crowded scene gets more crops, but less than in proportion: each holds several objects.
        weights = in_mosaic = np.repeat(counts, counts) ** (-0.15 if balance else -0.5)
        classes = np.concatenate([np.empty(0, int), *(scene.classes for scene in scenes)])
        if balance and len(weights):
            weights = weights * np.bincount(classes, weights)[classes] ** -0.5
            shares = np.concatenate([_extents(scene, resize) for scene in scenes]) / crop
            # A part of a mosaic is about half as wide as a window, and would cut a long object off.
            in_mosaic = weights * np.where(shares > 0.6, 0.2, 1)
            weights = weights * np.where(shares > 1.3, 0.2, shares.clip(0.2, 0.8)) ** 2
        self._order = classes.argsort(kind="stable")
        self._classes = classes[self._order]
        self._by_object = [np.append(0, own[self._order].cumsum()) for own in (weights, in_mosaic)]

    def draw(
        self, rng: np.random.Generator, on_object: bool, in_mosaic: bool, label: int | None = None
    ) -> tuple[Scene, int | None]:
        """A scene and, if the crop is to be `on_object` and there are any, one of its objects.

        With a `label`, that object is of this class.
        """
        totals = self._by_object[in_mosaic]
        if not (on_object and len(self._order)):
            return self.scenes[self._by_area.searchsorted(rng.random() * self._by_area[-1])], None
        span = [0, -1] if label is None else self._classes.searchsorted([label, label + 1])
        chosen = self._order[totals.searchsorted(rng.uniform(*totals[span]), "right") - 1]
        owner = self._ends.searchsorted(chosen, "right")
        return self.scenes[owner], int(chosen - self._ends[owner] + len(self.scenes[owner].quads))


def clutter(pixels: np.ndarray) -> float:
    """How much structure ``[H, W, bands]`` pixels show. Blocks of 4 px average out their noise."""
    band = pixels[..., pixels.shape[2] // 2].astype(np.float32)
    blocks = cv2.resize(band, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    return sum(float(abs(lines[2:] - lines[:-2]).mean()) for lines in (blocks, blocks.T))


def _extents(scene: Scene, resize: Resize) -> np.ndarray:
    factors = resize.factors(scene.height, scene.width, scene.pixel_size)
    return (np.ptp(scene.quads, axis=1) * factors).max(1)
