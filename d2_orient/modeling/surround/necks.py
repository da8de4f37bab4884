"""Necks that merge a trunk's stages into one map at its finest stride."""

import functools
from collections.abc import Callable, Sequence

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor, nn
from torch.nn import functional

from ...errors import ConfigError
from ..layers import conv_norm
from ..trunk import build_timm_backbone


class ConcatMerge(nn.Module):
    """The published step: resize, a 3x3 convolution on either input, concatenate and mix."""

    def __init__(self, coarse: int, skip: int, width: int) -> None:
        super().__init__()
        self.coarse = nn.Conv2d(coarse, width, 3, padding=1)
        self.skip = nn.Conv2d(skip, width, 3, padding=1)
        self.mix = conv_norm(2 * width, width, 1, nn.LeakyReLU(0.01, inplace=True))

    def forward(self, coarse: Tensor, skip: Tensor) -> Tensor:
        """A map of the size of `skip`."""
        coarse = _resized_like(coarse, skip)
        return self.mix(torch.cat([self.coarse(coarse), self.skip(skip)], 1))


class ContextBlock(nn.Module):
    """Widens what each cell sees, at little cost: a depthwise 7x7 and two 1x1, with a shortcut."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.spread = nn.Conv2d(width, width, 7, padding=3, groups=width, bias=False)
        self.norm = nn.BatchNorm2d(width)
        self.expand = conv_norm(width, 3 * width, 1, nn.ReLU(inplace=True))
        self.project = conv_norm(3 * width, width, 1)
        nn.init.constant_(self.project.get_parameter("1.weight"), 0.3)

    def forward(self, x: Tensor) -> Tensor:
        """A map of the same shape."""
        return x + self.project(self.expand(self.norm(self.spread(x))))


class SumMerge(nn.Module):
    """Our cheaper step: project either input, add, and apply one 3x3 convolution."""

    def __init__(self, coarse: int, skip: int, width: int, context: int = 0) -> None:
        """The coarse input first goes through `context` blocks."""
        super().__init__()
        self.coarse = conv_norm(coarse, width, 1).extend(
            ContextBlock(width) for _ in range(context)
        )
        self.skip = conv_norm(skip, width, 1)
        self.mix = conv_norm(width, width, 3, nn.ReLU(inplace=True))

    def forward(self, coarse: Tensor, skip: Tensor) -> Tensor:
        """A map of the size of `skip`."""
        return self.mix((self.skip(skip) + _resized_like(self.coarse(coarse), skip)).relu_())


def _resized_like(coarse: Tensor, skip: Tensor) -> Tensor:
    with torch.autocast(coarse.device.type, enabled=False):  # which would resize in float32
        return functional.interpolate(coarse, skip.shape[2:], mode="bilinear")


class MergingNeck(Backbone):
    """Walks down a trunk's stages with one `merge` step for each of `widths`, finest first."""

    def __init__(
        self, trunk: Backbone, widths: Sequence[int], merge: Callable[[int, int, int], nn.Module]
    ) -> None:
        super().__init__()
        *skips, coarsest = trunk.output_shape().values()
        if not widths or len(widths) != len(skips):
            raise ConfigError(
                "ORIENT.NECK.CHANNELS needs one width fewer than ORIENT.BACKBONE.STRIDES"
            )
        self.trunk = trunk
        inputs = [*widths[1:], coarsest.channels]
        self.merges = nn.ModuleList(map(merge, inputs, [skip.channels for skip in skips], widths))
        level = next(iter(trunk.output_shape()))
        self._out_features = [level]
        self._out_feature_channels = {level: widths[0]}
        self._out_feature_strides = {level: skips[0].stride}

    @property
    def size_divisibility(self) -> int:
        """The trunk's, so that each level is exactly twice the next."""
        return self.trunk.size_divisibility

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """The one merged map."""
        *skips, merged = self.trunk(images).values()
        for merge, skip in reversed(list(zip(self.merges, skips, strict=True))):
            merged = merge(merged, skip)
        return {self._out_features[0]: merged}


@BACKBONE_REGISTRY.register()
def build_surround_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> MergingNeck:
    """A timm trunk under the published neck."""
    return MergingNeck(build_timm_backbone(cfg, input_shape), cfg.ORIENT.NECK.CHANNELS, ConcatMerge)


@BACKBONE_REGISTRY.register()
def build_compact_surround_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> MergingNeck:
    """A timm trunk under our cheaper neck."""
    merge = functools.partial(SumMerge, context=cfg.ORIENT.NECK.CONTEXT)
    return MergingNeck(build_timm_backbone(cfg, input_shape), cfg.ORIENT.NECK.CHANNELS, merge)
