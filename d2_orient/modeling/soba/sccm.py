"""SCCM, the strip-convolution gate, and a backbone that puts it on any pyramid."""

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor, nn

from ..pyramids import of_one_width
from ..registry import lookup


def _depthwise(channels: int, rows: int, columns: int, bias: bool = True) -> nn.Conv2d:
    padding = rows // 2, columns // 2
    return nn.Conv2d(channels, channels, (rows, columns), 1, padding, groups=channels, bias=bias)


class SCCM(nn.Module):
    """Gates a feature with strips of 5, 7 and 9 cells. It starts as the identity."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.local = _depthwise(channels, 3, 3)
        self.strips = nn.ModuleList(
            nn.Sequential(_depthwise(channels, 1, k, bias=False), _depthwise(channels, k, 1))
            for k in (5, 7, 9)
        )
        self.gate = nn.Conv2d(channels, channels, 1)
        nn.init.zeros_(self.gate.weight)
        self.gate.bias = nn.Parameter(torch.ones(channels))

    def forward(self, feature: Tensor) -> Tensor:
        """``Tensor[B, channels, H, W]``, in float32 since it is quadratic in `feature`."""
        context = local = self.local(feature)
        for strip in self.strips:
            context = context + strip(local)
        return feature.float() * self.gate(context).float()


class GatedPyramid(Backbone):
    """A pyramid with one `SCCM` shared by all its levels."""

    def __init__(self, pyramid: Backbone) -> None:
        super().__init__()
        self.pyramid = pyramid
        self.sccm = SCCM(next(iter(pyramid.output_shape().values())).channels)

    @property
    def size_divisibility(self) -> int:
        """The pyramid's."""
        return self.pyramid.size_divisibility

    def output_shape(self) -> dict[str, ShapeSpec]:
        """The pyramid's."""
        return self.pyramid.output_shape()

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """Gated features by level."""
        return {name: self.sccm(feature) for name, feature in self.pyramid(images).items()}


@BACKBONE_REGISTRY.register()
def build_sccm_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> Backbone:
    """The backbone that ``ORIENT.NECK.PYRAMID`` names, gated if ``ORIENT.NECK.SCCM`` is on."""
    keys = cfg.ORIENT.NECK
    pyramid = lookup(BACKBONE_REGISTRY, keys.PYRAMID, "ORIENT.NECK.PYRAMID")(cfg, input_shape)
    return GatedPyramid(of_one_width(cfg, pyramid)) if keys.SCCM else pyramid
