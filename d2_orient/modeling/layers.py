"""Small layers that heads and necks share."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

PRIOR_LOGIT = -math.log(99)  # a probability of 0.01


def conv_norm(inputs: int, outputs: int, kernel: int, *activation: nn.Module) -> nn.Sequential:
    """A same-size convolution and BatchNorm."""
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), *activation)


def linear(layer: nn.Conv2d, rows: Tensor) -> Tensor:
    """A 1x1 convolution, which Muon trains, applied to ``Tensor[..., inputs]``."""
    return functional.linear(rows, layer.weight.flatten(1), layer.bias)


class OutputConv(nn.Conv2d):
    """A head's last layer. It stays in float32, as bf16 would round sizes and tie scores."""

    def __init__(
        self, inputs: int, biases: list[float], kernel: int = 1, per_class: int = 0
    ) -> None:
        """With `per_class`, the outputs begin with that many for each class in turn."""
        super().__init__(inputs, len(biases), kernel, padding=kernel // 2)
        self.per_class = per_class
        nn.init.normal_(self.weight, std=0.01)
        self.bias = nn.Parameter(torch.tensor(biases))

    def forward(self, features: Tensor) -> Tensor:
        """``Tensor[B, inputs, H, W]`` -> ``Tensor[B, H, W, outputs]``."""
        with torch.autocast(features.device.type, enabled=False):
            return super().forward(features.float()).permute(0, 2, 3, 1)
