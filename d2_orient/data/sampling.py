"""Choosing the scene, and the object in it, that a crop shows."""

from collections.abc import Sequence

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
        if balance and len(weights):
            classes = np.concatenate([scene.classes for scene in scenes])
            weights = weights * np.bincount(classes, weights)[classes] ** -0.5
            shares = np.concatenate([_extents(scene, resize) for scene in scenes]) / crop
            # A part of a mosaic is about half as wide as a window, and would cut a long object off.
            in_mosaic = weights * np.where(shares > 0.6, 0.2, 1)
            weights = weights * np.where(shares > 1.3, 0.2, shares.clip(0.2, 0.8)) ** 2
        self._by_object = {False: weights.cumsum(), True: in_mosaic.cumsum()}

    def draw(
        self, rng: np.random.Generator, on_object: bool, in_mosaic: bool
    ) -> tuple[Scene, int | None]:
        """A scene and, if the crop is to be `on_object` and there are any, one of its objects."""
        totals = self._by_object[in_mosaic]
        if not (on_object and len(totals)):
            return self.scenes[self._by_area.searchsorted(rng.random() * self._by_area[-1])], None
        chosen = totals.searchsorted(rng.random() * totals[-1])
        owner = self._ends.searchsorted(chosen, "right")
        return self.scenes[owner], int(chosen - self._ends[owner] + len(self.scenes[owner].quads))


def _extents(scene: Scene, resize: Resize) -> np.ndarray:
    factors = resize.factors(scene.height, scene.width, scene.pixel_size)
    return (np.ptp(scene.quads, axis=1) * factors).max(1)
