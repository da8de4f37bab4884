"""Guessing which part of a raster was labelled, and holding out blocks of it for validation."""

import math
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from ..tiling import Area
from .records import IGNORED, Scene

_STEP = 32  # px
_LEAST_GAP, _GAP_IN_SPACINGS = 512, 6  # a narrower gap between objects was labelled
_LEAST_REST, _LEAST_REST_SHARE = 1 << 19, 0.25  # square px, and of the raster

_LEAST_BLOCK, _BLOCK_IN_LENGTHS = 256, 6  # px, and of the median object
_HELD_SHARE = 0.2  # of the objects; fewer would say little about a threshold
_FEWEST_OBJECTS, _FEWEST_BLOCKS = 20, 5
_DRAWS = 30


def inferred_area(quads: np.ndarray, height: int, width: int) -> Area | None:
    """The ground under and between some objects, if a large part of their raster lies beyond it."""
    if height * width < _LEAST_REST or not len(quads):
        return None
    area = Area.empty(height, width, _STEP).plus(quads[:, None])
    hull = cv2.contourArea(cv2.convexHull(quads.reshape(-1, 2).astype(np.float32)))
    gap = max(_LEAST_GAP, _GAP_IN_SPACINGS * math.sqrt(hull / len(quads)))
    side = int(gap / area.step) | 1
    kernel = np.ones((side, side), np.uint8)
    area = area.of(cv2.morphologyEx(area.cells.view(np.uint8), cv2.MORPH_CLOSE, kernel))
    rest = area.of(~area.cells).size
    return area if rest >= max(_LEAST_REST, _LEAST_REST_SHARE * height * width) else None


def held_out_blocks(scenes: Sequence[Scene], share: float) -> list[Area]:
    """For each scene, squares of ground that together hold a like share of each class.

    They are the same every time. There are none if the objects are too few or too close together.
    """
    scored = [scene.quads[scene.difficult == 0] for scene in scenes]
    if sum(map(len, scored)) < _FEWEST_OBJECTS:
        return []
    length = np.median(np.ptp(np.concatenate(scored), axis=1).max(1))
    side = max(_LEAST_BLOCK, _BLOCK_IN_LENGTHS * length)
    grids = [_labelled(scene) for scene in scenes]
    numbers, count = [], 0  # each cell's block
    for grid in grids:
        rows, columns = (np.arange(n) // math.ceil(side / grid.step) for n in grid.cells.shape)
        numbers.append(count + rows[:, None] * (columns[-1] + 1) + columns)
        count = numbers[-1][-1, -1] + 1
    objects = np.zeros((count, 1 + max(scene.classes.max(initial=0) for scene in scenes)))
    for scene, quads, grid, own in zip(scenes, scored, grids, numbers, strict=True):
        blocks = Area(own, grid.step).holds(quads.mean(1))
        np.add.at(objects, (blocks, scene.classes[scene.difficult == 0]), 1)
    if objects.any(1).sum() < _FEWEST_BLOCKS:
        return []
    chosen = _even_choice(objects[:, objects.any(0)], max(share, _HELD_SHARE))
    return [grid.of(chosen[own]) for grid, own in zip(grids, numbers, strict=True)]


def _even_choice(objects: np.ndarray, share: float) -> np.ndarray:
    """Of several random choices among blocks, given by their count of each class, the most even."""
    rng, choices = np.random.default_rng(0), []
    for _ in range(_DRAWS):
        order, chosen = rng.permutation(len(objects)), np.zeros(len(objects), bool)
        totals = objects[order].sum(1).cumsum()
        chosen[order[: 1 + totals.searchsorted(share * totals[-1])]] = True
        choices.append(chosen)
    return min(choices, key=lambda c: ((objects[c].sum(0) / objects.sum(0) - share) ** 2).sum())


def divided(scene: Scene, blocks: Area) -> tuple[Scene, Scene]:
    """The part of a scene to train on, and that in `blocks`. Each ignores the other's objects."""
    labelled, held = _labelled(scene).cells, blocks.holds(scene.quads.mean(1))

    def part(cells: np.ndarray, own: np.ndarray) -> Scene:
        area = blocks.of(labelled & cells).plus(scene.quads[own & (scene.difficult < 2), None])
        return replace(scene, area=area, difficult=np.where(own, scene.difficult, IGNORED))

    doubtful = scene.doubtful and blocks.of(scene.doubtful.cells & ~blocks.cells)
    kept = replace(part(~blocks.cells, ~held), doubtful=doubtful)
    return kept, replace(part(blocks.cells, held), doubtful=None)


def _labelled(scene: Scene) -> Area:
    if scene.area:
        return scene.area
    nothing = Area.empty(scene.height, scene.width, _STEP)
    return nothing.of(~nothing.cells)
