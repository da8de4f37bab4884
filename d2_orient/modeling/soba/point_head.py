"""The point model's head: predict 12 points, sample the features there, then score and refine."""

import math

import torch
from detectron2.config import configurable
from detectron2.layers import ShapeSpec
from torch import Tensor, nn

from ..layers import PRIOR_LOGIT, OutputConv
from ..registry import HEAD_REGISTRY
from .grid import grid_of
from .sampled_conv import SampledConv
from .stages import PointStage, SOBAOutputs
from .towers import PyramidHead, over_levels, sampled

_POINTS = 12
_FIRST_WEIGHT = 0.375  # of the first stage's loss
_SAMPLING_GRADIENT = 0.3  # share of the gradient that reaches the points through the sampling

# The points start on a circle. Gathered at the centre, most would be on no hull and learn nothing.
_CIRCLE = [axis(math.tau * i / _POINTS) for i in range(_POINTS) for axis in (math.cos, math.sin)]


@HEAD_REGISTRY.register()
class PointHead(PyramidHead):
    """RepPoints for rotated boxes: a box is the minimum-area rectangle of a point set."""

    @configurable
    def __init__(
        self,
        *,
        input_shape: dict[str, ShapeSpec],
        classes: int,
        depth: int = 3,
        group_norm: bool = True,
    ) -> None:
        super().__init__(input_shape, group_norm)
        self.score_tower = self.tower(depth)
        self.point_tower = self.tower(depth)
        hidden = nn.Conv2d(self.width, self.width, 3, padding=1)
        self.offsets = nn.Sequential(hidden, nn.ReLU(inplace=True), OutputConv(self.width, _CIRCLE))
        self.sample_scores = SampledConv(self.width, self.width, _POINTS)
        self.sample_points = SampledConv(self.width, self.width, _POINTS)
        self.scores = OutputConv(self.width, [PRIOR_LOGIT] * classes, per_class=1)
        self.residuals = OutputConv(self.width, [0.0] * 2 * _POINTS)
        self.initialise()

    def forward(self, features: dict[str, Tensor]) -> SOBAOutputs:
        """The initial sets, which have no scores, and the refined ones."""
        for_scores = [self.score_tower(feature) for feature in features.values()]
        for_points = [self.point_tower(feature) for feature in features.values()]
        grid = grid_of(for_points, self.strides)

        def in_pixels(offsets: Tensor) -> Tensor:
            return offsets.unflatten(2, (_POINTS, 2)) * grid.strides[:, None, None]

        points = grid.centres[:, None] + in_pixels(over_levels(self.offsets, for_points))
        fixed = points.detach()
        taps = torch.lerp(fixed, points, _SAMPLING_GRADIENT)
        logits = over_levels(self.scores, sampled(self.sample_scores, for_scores, taps, grid))
        residuals = over_levels(self.residuals, sampled(self.sample_points, for_points, taps, grid))
        first = PointStage(None, points, None, _FIRST_WEIGHT)
        return SOBAOutputs(grid, [first, PointStage(logits, fixed + in_pixels(residuals), fixed)])
