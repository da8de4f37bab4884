"""The image pyramid, in which one network meets objects of every size at a size that it knows."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from torch import Tensor

from .resampling import Pixels, shrunk

# The factors by which an object may lie outside a level's own sizes, and there still be
REPORTED = 1.3  # reported,
TAUGHT = 1.42  # a target in training,
IGNORED = 2.0  # or at least not taught as background.

_BLOCK = 512  # px
_CACHED_VALUES = 96 << 20  # for each level; that holds two rows of windows of a 20,000 px raster


def object_sizes[Array: (np.ndarray, Tensor)](boxes: Array) -> Array:
    """One size for each of ``[N, 5]`` boxes, between its sides but nearer to its length.

    A slender object so goes to a finer level than a square one of its length, and keeps its width.
    """
    return boxes[:, 2] ** 0.75 * boxes[:, 3] ** 0.25


@dataclass(frozen=True)
class Pyramid:
    """Each level halves the image of the one before, and answers for objects twice as large.

    The first level also answers for all smaller objects, and the last for all larger ones.
    """

    levels: int = 1
    handover: float = 80.0  # the size, in a level's own px, from which the next level takes over

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "Pyramid":
        """That of a config."""
        return cls(cfg.ORIENT.INPUT.LEVELS or 1, cfg.ORIENT.INPUT.HANDOVER or cls.handover)

    def level_of(self, sizes: np.ndarray) -> np.ndarray:
        """The levels that answer for objects which have these `sizes` at the first level."""
        halvings = np.ceil(np.log2(np.maximum(sizes / self.handover, 1)))
        return halvings.astype(int).clip(max=self.levels - 1)

    def reports(self, level: int, boxes: Tensor) -> Tensor:
        """Which of the boxes that are found at a level are its own."""
        return self.holds(level, object_sizes(boxes), REPORTED)

    def holds[Array: (np.ndarray, Tensor)](self, level: Any, sizes: Array, slack: float) -> Array:
        """Which `sizes`, in a level's own px, are that level's, give or take a factor."""
        least, most = self.handover / 2 / slack, self.handover * slack
        return (sizes >= least * (level > 0)) & (sizes * (level < self.levels - 1) <= most)


class Halved:
    """An image at half its size, made block by block as it is read.

    Recent blocks are kept, so the levels of a large raster come from one reading of its file.
    """

    def __init__(self, image: Pixels) -> None:
        height, width, bands = image.shape
        self.shape = -(-height // 2), -(-width // 2), bands
        blocks = max(1, _CACHED_VALUES // (_BLOCK**2 * bands))
        self._block = functools.lru_cache(blocks)(functools.partial(_halved_block, image))

    def __getitem__(self, index: Any) -> np.ndarray:
        (y0, y1, _), (x0, x1, _) = map(slice.indices, index, self.shape)
        tops, lefts = range(y0 - y0 % _BLOCK, y1, _BLOCK), range(x0 - x0 % _BLOCK, x1, _BLOCK)
        pixels = np.empty((y1 - y0, x1 - x0, self.shape[2]), self._block(tops[0], lefts[0]).dtype)
        for top in tops:
            for left in lefts:
                y, x = max(top, y0), max(left, x0)
                part = self._block(top, left)[y - top : y1 - top, x - left : x1 - left]
                pixels[y - y0 :, x - x0 :][: part.shape[0], : part.shape[1]] = part
        return pixels


def _halved_block(image: Pixels, top: int, left: int) -> np.ndarray:
    return shrunk(image[2 * top : 2 * (top + _BLOCK), 2 * left : 2 * (left + _BLOCK)], 2)
