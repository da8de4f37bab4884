"""The anchor model's head: refine a square, sample the feature in the refined box, refine again."""

from detectron2.config import configurable
from detectron2.layers import ShapeSpec
from torch import Tensor

from ... import geometry
from ..layers import PRIOR_LOGIT, OutputConv
from ..registry import HEAD_REGISTRY
from . import deltas
from .grid import grid_of
from .sampled_conv import SampledConv
from .stages import DeltaStage, SOBAOutputs
from .towers import PyramidHead, over_levels, sampled

_TAPS = tuple((x / 3, y / 3) for y in (-1, 0, 1) for x in (-1, 0, 1))  # as shares of w and h


@HEAD_REGISTRY.register()
class AnchorHead(PyramidHead):
    """Two stages, each with a tower for scores and one for deltas."""

    @configurable
    def __init__(
        self,
        *,
        input_shape: dict[str, ShapeSpec],
        classes: int,
        depth: int = 2,
        group_norm: bool = False,
    ) -> None:
        super().__init__(input_shape, group_norm)
        self.first_scores = self.tower(
            depth, OutputConv(self.width, [PRIOR_LOGIT] * classes, per_class=1)
        )
        self.first_deltas = self.tower(depth, OutputConv(self.width, [0.0] * 5))
        self.align = SampledConv(self.width, self.width, len(_TAPS))
        self.shared = self.tower(1)
        self.scores = self.tower(
            depth, OutputConv(self.width, [PRIOR_LOGIT] * classes, per_class=1)
        )
        self.deltas = self.tower(depth, OutputConv(self.width, [0.0] * 5))
        self.initialise()

    def forward(self, features: dict[str, Tensor]) -> SOBAOutputs:
        """Both stages. The first one's scores serve only its loss, so only training has them."""
        maps = list(features.values())
        grid = grid_of(maps, self.strides)
        first = DeltaStage(
            over_levels(self.first_scores, maps) if self.training else None,
            over_levels(self.first_deltas, maps),
            grid.anchors.expand(maps[0].shape[0], -1, -1),
        )
        refined = deltas.decode(first.deltas.detach(), first.priors)
        taps = geometry.out_of_frame(
            geometry.constant(_TAPS, refined) * refined[..., None, 2:4], refined
        )
        aligned = [self.shared(feature) for feature in sampled(self.align, maps, taps, grid)]
        second = DeltaStage(
            over_levels(self.scores, aligned), over_levels(self.deltas, aligned), refined
        )
        return SOBAOutputs(grid, [first, second])
