"""Choosing what a crop shows: the scene, the level of the image pyramid, and the place."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from .. import geometry
from ..tiling import Area, Pyramid, Resize, object_sizes
from .records import Scene


class Place(NamedTuple):
    """What a crop shows."""

    scene: Scene
    level: int
    outline: np.ndarray | None = None  # [4, 2] corners to hold; without them it lies anywhere


class Outlines(NamedTuple):
    """Quadrilaterals in some of the training scenes, and how often to show each."""

    owners: np.ndarray  # [N] positions among the scenes
    quads: np.ndarray  # [N, 4, 2]
    weights: np.ndarray  # [N]


def scales_of(scenes: Sequence[Scene], resize: Resize) -> np.ndarray:
    """For each scene, the factor from its own pixels to the pyramid's first level."""
    return np.array([resize.factors(s.height, s.width, s.pixel_size).mean() for s in scenes])


class CropSampler:
    """Draws objects by how much a crop on them adds, false alarms, and scenes by their area."""

    def __init__(
        self,
        scenes: Sequence[Scene],
        resize: Resize,
        pyramid: Pyramid,
        on_object: float,
        balance: bool = False,
        mined: float = 0.0,
    ) -> None:
        """`on_object`, `balance` and `mined` are keys of ``ORIENT.AUGMENT``."""
        self.scenes, self.pyramid = scenes, pyramid
        self.on_object, self.mined = on_object, mined
        self._scales = scales_of(scenes, resize)
        self._areas = list(map(_taught_area, scenes))
        self._by_area = np.cumsum(
            [
                a.size if a else float(s.height * s.width)
                for s, a in zip(scenes, self._areas, strict=True)
            ]
        )
        self._by_level = np.cumsum(0.5 ** np.arange(pyramid.levels))
        self._objects = self._pool(_weighed_objects(scenes, balance)) if scenes else None
        self._false_alarms: _Pool | None = None

    def show_false_alarms(self, outlines: Outlines) -> None:
        """From now on, place the `mined` share of the crops on these."""
        self._false_alarms = self._pool(outlines)

    def draw(self, rng: np.random.Generator) -> Place:
        """The place of one crop."""
        if self._false_alarms and rng.random() < self.mined:
            pool = self._false_alarms
        elif self._objects and rng.random() < self.on_object:
            pool = self._objects
        else:
            chosen, level = _pick(self._by_area, rng), _pick(self._by_level, rng)
            area = self._areas[chosen]
            outline = np.tile(area.any_point(rng), (4, 1)) if area and area.size else None
            return Place(self.scenes[chosen], level, outline)
        chosen = _pick(pool.totals, rng)
        return Place(self.scenes[pool.owners[chosen]], int(pool.levels[chosen]), pool.quads[chosen])

    def _pool(self, outlines: Outlines) -> "_Pool | None":
        owners, quads, weights = outlines
        if not len(owners):
            return None
        boxes = geometry.polygons_to_boxes(torch.from_numpy(quads)).numpy()
        levels = self.pyramid.level_of(object_sizes(boxes) * self._scales[owners])
        return _Pool(owners, quads, levels, weights.cumsum())


class _Pool(NamedTuple):
    owners: np.ndarray
    quads: np.ndarray
    levels: np.ndarray
    totals: np.ndarray  # the running sum of the weights


def _taught_area(scene: Scene) -> Area | None:
    if scene.area and scene.doubtful:
        return scene.area.of(scene.area.cells | scene.doubtful.cells)
    return scene.area


def evened(weights: np.ndarray, groups: np.ndarray, power: float) -> np.ndarray:
    """`weights` of which a group's sum, if over 1, is divided by this `power` of itself."""
    _, group = np.unique(groups, return_inverse=True)
    return weights * np.bincount(group, weights).clip(min=1)[group] ** -power


def _weighed_objects(scenes: Sequence[Scene], balance: bool) -> Outlines:
    """A crowd gets more crops, but less than in proportion, as each holds several objects.

    With `balance`, a crowd is of one class, and rare classes are favoured.
    """
    owners = np.repeat(np.arange(len(scenes)), [len(scene.quads) for scene in scenes])
    classes = np.concatenate([scene.classes for scene in scenes])
    quads = np.concatenate([scene.quads for scene in scenes])
    taught = np.concatenate([(scene.difficult < 2) | (not scene.area) for scene in scenes])
    owners, classes, quads = owners[taught], classes[taught], quads[taught]
    weights = np.ones(len(owners))
    if balance:
        weights = evened(evened(weights, classes * len(scenes) + owners, 0.3), classes, 0.5)
    else:
        weights = evened(weights, owners, 0.5)
    return Outlines(owners, quads, weights)


def _pick(totals: np.ndarray, rng: np.random.Generator) -> int:
    """An index, by the weights whose running `totals` these are."""
    return int(totals.searchsorted(rng.random() * totals[-1], "right"))
