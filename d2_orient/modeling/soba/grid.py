"""The cells of a pyramid, numbered level by level and row by row."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Level(NamedTuple):
    """One map of the pyramid."""

    stride: int
    height: int
    width: int


class Grid:
    """Where the A cells of these levels lie."""

    def __init__(self, levels: Sequence[Level], device: torch.device | str = "cpu") -> None:
        self.levels = [Level(*level) for level in levels]
        self.sizes = [level.height * level.width for level in self.levels]
        self.starts = [0, *itertools.accumulate(self.sizes)][:-1]
        cells = torch.cat([_cells(level) for level in self.levels]).to(device)
        self.strides = cells[:, 2]  # [A]
        self.centres = (cells[:, :2] + 0.5) * cells[:, 2:]  # [A, 2], px
        sides = 4 * cells[:, 2:]
        self.anchors = torch.cat([self.centres, sides, sides, 0 * sides], 1)  # [A, 5] squares

    def nearest(self, points: Tensor, level: int, count: int) -> Tensor:
        """``Tensor[N, count]``: a level's cells nearest each point, in order, or all it has."""
        stride, height, width = self.levels[level]
        # They lie in a small block around the point, unless the map is only a cell or two across.
        side = count if min(height, width) ** 2 < count else int(count**0.5) + 2 | 1

        def block(coordinates: Tensor, length: int) -> Tensor:
            start = ((coordinates / stride).floor().long() - side // 2).clamp(
                0, max(0, length - side)
            )
            return start[:, None] + torch.arange(min(side, length), device=points.device)

        x, y = block(points[:, 0], width), block(points[:, 1], height)
        cells = (y[:, :, None] * width + x[:, None, :]).flatten(1) + self.starts[level]
        distance = (self.centres[cells] - points[:, None]).square().sum(2)
        return cells.gather(1, distance.argsort(dim=1, stable=True)[:, :count])


def _cells(level: Level) -> Tensor:
    y, x = torch.meshgrid(torch.arange(level.height), torch.arange(level.width), indexing="ij")
    return torch.stack([x, y, torch.full_like(x, level.stride)], -1).flatten(0, 1).float()


@functools.lru_cache(maxsize=8)
def cached_grid(levels: tuple[Level, ...], device: torch.device) -> Grid:
    """The grid of these levels, made once."""
    with torch.inference_mode(False):
        return Grid(levels, device)


def grid_of(features: Sequence[Tensor], strides: Sequence[int]) -> Grid:
    """The grid under these ``Tensor[B, channels, H, W]`` maps."""
    levels = (Level(stride, *f.shape[2:]) for f, stride in zip(features, strides, strict=True))
    make = Grid if torch.compiler.is_compiling() else cached_grid  # sizes are symbols in an export
    return make(tuple(levels), features[0].device)
