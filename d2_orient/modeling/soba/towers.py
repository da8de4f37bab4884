"""What both SOBA-Net heads are built on."""

from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from torch import Tensor, nn

from ...errors import ConfigError
from ..layers import OutputConv
from .grid import Grid
from .sampled_conv import SampledConv


class PyramidHead(nn.Module):
    """A head that all levels of a pyramid share."""

    detector = "SOBANet"

    def __init__(self, input_shape: dict[str, ShapeSpec], group_norm: bool) -> None:
        super().__init__()
        self.strides = [shape.stride for shape in input_shape.values()]
        widths = {shape.channels for shape in input_shape.values()}
        if len(widths) > 1 or min(widths) % 8:
            raise ConfigError(f"the head needs levels of one width, a multiple of 8, not {widths}")
        (self.width,) = widths
        self.group_norm = group_norm

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        """Reads ``ORIENT.HEAD``. The width is the pyramid's."""
        keys, classes = cfg.ORIENT.HEAD, len(cfg.ORIENT.CLASSES)
        return {
            "input_shape": input_shape,
            "classes": classes,
            "depth": keys.DEPTH,
            "group_norm": keys.GROUP_NORM,
        }

    def tower(self, depth: int, *output: nn.Module) -> nn.Sequential:
        """`depth` 3x3 convolutions, each with its ReLU and, if the head has them, its norm."""
        layers: list[nn.Module] = []
        for _ in range(depth):
            layers.append(nn.Conv2d(self.width, self.width, 3, padding=1, bias=not self.group_norm))
            if self.group_norm:
                layers.append(nn.GroupNorm(self.width // 8, self.width))
            layers.append(nn.ReLU(inplace=True))
        return nn.Sequential(*layers, *output)

    def initialise(self) -> None:
        """Small weights and zero biases in all hidden layers, as in RetinaNet."""
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d) and not isinstance(layer, OutputConv):
                nn.init.normal_(layer.weight, std=0.01 * (256 / self.width) ** 0.5)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)


def over_levels(tower: nn.Module, maps: list[Tensor]) -> Tensor:
    """``Tensor[B, A, outputs]``: a tower that ends in an `OutputConv`, applied to every level."""
    return torch.cat([tower(feature).flatten(1, 2) for feature in maps], 1)


def sampled(conv: SampledConv, maps: list[Tensor], points: Tensor, grid: Grid) -> list[Tensor]:
    """`conv` and a ReLU on every level, with its taps at ``[B, A, taps, 2]`` points in pixels."""
    in_cells = (points / grid.strides[:, None, None]).split(grid.sizes, 1)
    return [conv(feature, taps).relu_() for feature, taps in zip(maps, in_cells, strict=True)]
