"""Heads that map the merged feature to Surround-Net's dense outputs."""

import math
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from torch import Tensor, nn

from ..layers import PRIOR_LOGIT, OutputConv, conv_norm
from ..registry import HEAD_REGISTRY
from .refiner import FEATURES

_SIDE_BIASES = [math.log(4)] * 4
_CENTRED_BIASES = [0.0, 0.0, math.log(4), math.log(4)]
_RATIO_BIASES = [0.0] * 2


class SurroundOutputs(NamedTuple):
    """A head's maps, before their activations, in float32."""

    heat: Tensor  # [B, H, W, 4C], at 4 * class + branch
    shape: Tensor  # [B, H, W, 6]: distances to the left, top, right and bottom, then two ratios
    mask: Tensor | None  # [B, H, W] centre-vertex attention
    stride: int
    centred: bool = False  # the distances give way to the centre's offset and the width and height
    features: Tensor | None = None  # [B, H, W, channels], which a `BoxRefiner` samples

    def boxes_at(self, images: Tensor | int, cells: Tensor) -> tuple[Tensor, Tensor]:
        """The bounds ``[P, 4]`` and ratios ``[P, 2]`` that these (x, y) cells predict."""
        raw = self.shape[images, cells[:, 1], cells[:, 0]]
        centres = (cells + 0.5) * self.stride
        if self.centred:
            centres = centres + self.stride * raw[:, :2]
            reach = self.stride / 2 * raw[:, 2:4].clamp(max=8).exp().repeat(1, 2)
        else:
            reach = self.stride * raw[:, :4].clamp(max=7).exp()
        bounds = torch.cat([centres - reach[:, :2], centres + reach[:, 2:]], 1)
        return bounds, raw[:, 4:].sigmoid() / 2


def _head_arguments(cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
    (shape,) = input_shape.values()
    return {
        "input_shape": shape,
        "classes": len(cfg.ORIENT.CLASSES),
        "width": cfg.ORIENT.HEAD.CHANNELS,
    }


def _tower(inputs: int, width: int, biases: list[float], per_class: int = 0) -> nn.Sequential:
    hidden = nn.Conv2d(inputs, width, 3, padding=1)
    return nn.Sequential(
        hidden, nn.ReLU(inplace=True), OutputConv(width, biases, per_class=per_class)
    )


class CentreVertexAttention(nn.Module):
    """Adds to a feature its product with a learned mask and squeeze-excitation channel weights."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.mask = _tower(channels, width, [PRIOR_LOGIT])
        squeezed = max(1, channels // 16)
        self.excite = nn.Sequential(
            nn.Linear(channels, squeezed), nn.ReLU(), nn.Linear(squeezed, channels), nn.Sigmoid()
        )

    def forward(self, feature: Tensor) -> tuple[Tensor, Tensor]:
        """The attended feature, and the mask's ``Tensor[B, H, W]`` logits."""
        logits = self.mask(feature)[..., 0]
        weights = self.excite(feature.mean((2, 3)))[..., None, None]
        mask = logits.sigmoid()[:, None].to(feature.dtype)
        return torch.addcmul(feature, feature * weights, mask), logits


@HEAD_REGISTRY.register()
class SurroundHead(nn.Module):
    """The published head: attention, then a tower each for heat, distances and ratios."""

    detector = "SurroundNet"

    @configurable
    def __init__(
        self, *, input_shape: ShapeSpec, classes: int, width: int, attention: bool
    ) -> None:
        super().__init__()
        channels, self.stride = input_shape.channels, input_shape.stride
        self.attention = CentreVertexAttention(channels, width) if attention else None
        self.heat = _tower(channels, width, [PRIOR_LOGIT] * 4 * classes, per_class=4)
        self.sides = _tower(channels, width, _SIDE_BIASES)
        self.ratios = _tower(channels, width, _RATIO_BIASES)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        """Reads ``ORIENT.HEAD``."""
        return _head_arguments(cfg, input_shape) | {"attention": cfg.ORIENT.HEAD.ATTENTION}

    def forward(self, features: dict[str, Tensor]) -> SurroundOutputs:
        """Dense outputs for the neck's one map."""
        (feature,) = features.values()
        feature, mask = self.attention(feature) if self.attention else (feature, None)
        shape = torch.cat([self.sides(feature), self.ratios(feature)], -1)
        return SurroundOutputs(self.heat(feature), shape, mask, self.stride)


@HEAD_REGISTRY.register()
class CompactSurroundHead(nn.Module):
    """The same four branches from one shared hidden layer, without attention."""

    detector = "SurroundNet"
    can_centre = can_refine = True  # it heeds ORIENT.HEAD.CENTRED and REFINE

    @configurable
    def __init__(
        self,
        *,
        input_shape: ShapeSpec,
        classes: int,
        width: int,
        centred: bool = False,
        refine: bool = False,
    ) -> None:
        super().__init__()
        self.stride, self.centred = input_shape.stride, centred
        self.hidden = conv_norm(input_shape.channels, width, 3, nn.ReLU(inplace=True))
        shape = (_CENTRED_BIASES if centred else _SIDE_BIASES) + _RATIO_BIASES
        self.output = OutputConv(width, [PRIOR_LOGIT] * 4 * classes + shape, per_class=4)
        relu = nn.ReLU(inplace=True)
        self.sampled = conv_norm(input_shape.channels, FEATURES, 1, relu) if refine else None

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        """Reads ``ORIENT.HEAD``."""
        keys = cfg.ORIENT.HEAD
        return _head_arguments(cfg, input_shape) | {"centred": keys.CENTRED, "refine": keys.REFINE}

    def forward(self, features: dict[str, Tensor]) -> SurroundOutputs:
        """Dense outputs for the neck's one map."""
        (feature,) = features.values()
        maps = self.output(self.hidden(feature))
        sampled = self.sampled(feature).permute(0, 2, 3, 1) if self.sampled else None
        heat, shape = maps[..., :-6], maps[..., -6:]
        return SurroundOutputs(heat, shape, None, self.stride, self.centred, sampled)
