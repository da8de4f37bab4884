"""Where the windows of a scene lie."""

import math
from typing import NamedTuple

from detectron2.config import CfgNode

_STEP = 32  # px; a network would pad a window to about this multiple


class Window(NamedTuple):
    """Pixel bounds in the scene; the second corner is exclusive."""

    x0: int
    y0: int
    x1: int
    y1: int

    @property
    def size(self) -> tuple[int, int]:
        """Width and height."""
        return self.x1 - self.x0, self.y1 - self.y0


def window_and_overlap(cfg: CfgNode, length: float = 128) -> tuple[int, int]:
    """``ORIENT.WINDOW``. What it leaves open suits objects of up to this `length`, in px.

    The overlap then holds such an object whole, and is an eighth of the window if it can be.
    """
    size, overlap = cfg.ORIENT.WINDOW.SIZE, cfg.ORIENT.WINDOW.OVERLAP
    if overlap < 0:
        overlap = min(max(96, _STEP * math.ceil(length / _STEP)), 256, size // 2 or 256)
    return size or max(min(max(1024, 8 * overlap), 1536), 2 * overlap), overlap


def cover(height: int, width: int, size: int, overlap: int, whole: bool = False) -> list[Window]:
    """The fewest equal windows over a scene, each no larger than that number needs.

    The last of each row and column is moved back to the edge. `whole` ones keep their `size`.
    """

    def spans(length: int) -> list[tuple[int, int]]:
        count = max(1, math.ceil((length - overlap) / (size - overlap)))
        least = size if whole else overlap + (length - overlap) / count
        side = min(size, _STEP * math.ceil(least / _STEP), length)
        starts = [index * (side - overlap) for index in range(count - 1)]
        starts = [start for start in starts if start < length - side] + [length - side]
        return [(start, start + side) for start in starts]

    return [Window(x0, y0, x1, y1) for y0, y1 in spans(height) for x0, x1 in spans(width)]
