"""Faster gradients for depthwise convolutions on a CPU.

oneDNN has no vectorised kernel for the weight gradient of one that is over three taps wide, nor in
bf16 for the input gradient of a strided one. Its plain loops would take a third of a training step.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_STRIP = 3  # the widest kernel whose weight gradient is vectorised

Pair = tuple[int, int]


class FastDepthwiseGradients(TorchFunctionMode):
    """Within this context, depthwise convolutions avoid oneDNN's slow backward passes."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.conv2d and len(args) == 7:  # as ``nn.Conv2d`` calls it
            x, weight, bias, stride, padding, dilation, groups = args
            depthwise = groups == len(weight) == x.shape[1] > 1
            plain = dilation == (1, 1) and isinstance(padding, tuple)
            if depthwise and plain and (weight.shape[3] > _STRIP or stride != (1, 1)):
                if torch.is_autocast_enabled("cpu"):
                    dtype = torch.get_autocast_dtype("cpu")
                    x, weight = x.to(dtype), weight.to(dtype)
                return _Depthwise.apply(x, weight, bias, stride, padding)
        return function(*args, **(kwargs or {}))


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, stride: Pair, padding: Pair
    ) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.stride, ctx.padding = stride, padding
        return functional.conv2d(x, weight, bias, stride, padding, 1, len(weight))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (gradient,) = ctx.saved_tensors, gradients
        of_x = of_weight = of_bias = None
        if ctx.needs_input_grad[0]:
            dtype = x.dtype if ctx.stride == (1, 1) else torch.promote_types(x.dtype, torch.float32)
            tensors = (tensor.to(dtype) for tensor in (gradient, x, weight))
            of_x = _gradient(0, *tensors, stride=ctx.stride, padding=ctx.padding)
        if ctx.needs_input_grad[1]:
            of_weight = _weight_gradient(gradient, x, weight, ctx.stride, ctx.padding)
        if ctx.needs_input_grad[2]:
            of_bias = gradient.sum((0, 2, 3))
        return of_x, of_weight, of_bias, None, None


def _weight_gradient(
    gradient: Tensor, x: Tensor, weight: Tensor, stride: Pair, padding: Pair
) -> Tensor:
    """Each strip of three columns of a kernel is a narrow convolution of the shifted input."""
    width, (top, left) = weight.shape[3], padding
    padded = functional.pad(x, (left, left + _STRIP, top, top))
    span = (gradient.shape[3] - 1) * stride[1] + _STRIP
    narrow = weight.new_empty(*weight.shape[:3], _STRIP)
    shifted = (
        padded[..., start : start + span].contiguous(memory_format=torch.channels_last)
        for start in range(0, width, _STRIP)
    )
    strips = [_gradient(1, gradient, part, narrow, stride=stride) for part in shifted]
    return torch.cat(strips, 3)[..., :width]


def _gradient(index: int, *tensors: Tensor, stride: Pair, padding: Pair = (0, 0)) -> Tensor:
    """That of the input (0) or the weight (1), from the output's gradient and those two."""
    wanted = [index == 0, index == 1, False]
    return torch.ops.aten.convolution_backward(
        *tensors, None, stride, padding, (1, 1), False, (0, 0), len(tensors[2]), wanted
    )[index]
