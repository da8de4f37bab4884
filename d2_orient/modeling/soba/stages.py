"""What a SOBA-Net head returns: its stages, each able to give its boxes and their errors."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import geometry
from . import deltas
from .grid import Grid

Index = tuple[Tensor | int, Tensor]  # images and cells


class DeltaStage(NamedTuple):
    """A stage that moves a prior box at each cell."""

    logits: Tensor | None  # [B, A, C]
    deltas: Tensor  # [B, A, 5]
    priors: Tensor  # [B, A, 5]
    weight: float = 1.0

    def boxes(self, at: Index) -> Tensor:
        """``Tensor[P, 5]``: the predictions of these cells."""
        return geometry.canonical(deltas.decode(self.deltas[at], self.priors[at]))

    def errors(self, at: Index, truth: Tensor) -> Tensor:
        """``Tensor[P, 5]``: how far each delta is from the true one."""
        return self.deltas[at] - deltas.encode(truth, self.priors[at])


class Rectangles:
    """The minimum-area rectangles of ``[B, A, points, 2]`` sets, fitted only where indexed."""

    def __init__(self, points: Tensor) -> None:
        self.points = points.detach()

    def __getitem__(self, index: Any) -> Tensor:
        if torch.compiler.is_compiling():
            return geometry.polygons_to_boxes(self.points[index])
        sets = self.points.flatten(0, 1)
        numbers = torch.arange(len(sets), device=sets.device).view(self.points.shape[:2])
        wanted, copies = numbers[index].unique(return_inverse=True)  # in a crowd, cells repeat
        return geometry.polygons_to_boxes(sets[wanted])[copies]


class PointStage(NamedTuple):
    """A stage that predicts a point set at each cell."""

    logits: Tensor | None  # [B, A, C]
    points: Tensor  # [B, A, points, 2], px
    prior_points: Tensor | None  # the sets that it refines; without them, cells match by distance
    weight: float = 1.0

    @property
    def priors(self) -> Rectangles | None:
        """The boxes that a matcher compares with the objects."""
        return None if self.prior_points is None else Rectangles(self.prior_points)

    def boxes(self, at: Index) -> Tensor:
        """``Tensor[P, 5]``: the predictions of these cells, without gradients."""
        return Rectangles(self.points)[at]

    def errors(self, at: Index, truth: Tensor) -> Tensor:
        """``Tensor[P]``: 1 - GIoU of each set's hull."""
        return 1 - geometry.polygon_box_giou(geometry.convex_hull(self.points[at]), truth)


class SOBAOutputs(NamedTuple):
    """The stages in order. The last one predicts."""

    grid: Grid
    stages: list[DeltaStage | PointStage]
