"""BatchNorm over the windows of all processes, on any device and for any BatchNorm layer.

PyTorch's own needs a GPU, and converting to it drops the activations that timm's norms hold.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.distributed.nn.functional import all_reduce
from torch.nn import functional
from torch.overrides import TorchFunctionMode


class SyncedNorms(TorchFunctionMode):
    """The block in which every BatchNorm that trains takes its statistics from all processes."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return (_batch_norm if function is functional.batch_norm else function)(
            *args, **(kwargs or {})
        )


def _batch_norm(
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if not training:
        return functional.batch_norm(x, running_mean, running_var, weight, bias, eps=eps)
    variance, mean = (v.double() for v in torch.var_mean(x.float(), [0, *range(2, x.ndim)], False))
    own = x.numel() // x.shape[1] * torch.stack([torch.ones_like(mean), mean, variance + mean**2])
    count, total, squares = all_reduce(own)
    mean = total / count
    mean, variance = mean.float(), (squares / count - mean**2).float()
    if running_mean is not None and running_var is not None:
        with torch.no_grad():
            running_mean.lerp_(mean, momentum)
            running_var.lerp_(variance * (count / (count - 1)).float(), momentum)
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - mean * scale
    shape = -1, *[1] * (x.ndim - 2)
    return torch.addcmul(shift.view(shape), x, scale.view(shape)).to(x.dtype)
