"""A faster copy of a network for prediction, with its norms and ReLUs folded."""

import copy
import functools
import itertools
from collections import Counter
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights
from torch.utils._pytree import tree_leaves

Call = tuple[nn.Module, Tensor, Tensor]  # a layer, its input and its output


def fused(network: nn.Module, probe: Tensor, dtype: torch.dtype) -> nn.Module:
    """A copy that computes what `network` does in evaluation.

    `probe` is a small input, which shows how the layers are connected. Unless `dtype` is float32,
    the copy must run under autocast.
    """
    result = without_norms(network, probe)
    if not probe.is_cpu or dtype == torch.float16:
        return result
    bf16 = dtype == torch.bfloat16
    native = torch.cpu._is_avx512_bf16_supported() if bf16 else torch.cpu._is_avx2_supported()
    if native and torch.backends.mkldnn.is_available():
        _fold_relus(result, probe, dtype)
    return result


def without_norms(network: nn.Module, probe: Tensor) -> nn.Module:
    """The first step of `fused`, whose result is of plain layers."""
    result = copy.deepcopy(network)
    expected = _fold_norms(result, probe)
    sound = _alike(result(probe), expected)  # or else a convolution also fed something else
    return result if sound else copy.deepcopy(network)


def probe_of(bands: int, multiple: int, device: torch.device) -> Tensor:
    """A small input for a network."""
    side = max(64, multiple)
    return torch.linspace(0, 999, bands * side**2, device=device).sin().view(1, bands, side, side)


def _trace(
    network: nn.Module, probe: Tensor, layers: Iterable[nn.Module]
) -> tuple[list[Call], Any]:
    """The calls of these `layers`, in order, and the network's output."""
    calls: list[Call] = []
    hooks = [m.register_forward_hook(lambda m, x, y: calls.append((m, x[0], y))) for m in layers]
    output = network(probe)
    for hook in hooks:
        hook.remove()
    return calls, output


def _fold_relus(network: nn.Module, probe: Tensor, dtype: torch.dtype) -> None:
    """Have oneDNN apply each in-place ReLU as it writes the convolution before it."""
    layers = [m for m in network.modules() if type(m) in (nn.Conv2d, nn.ReLU)]
    with torch.inference_mode(False), torch.no_grad():  # so that tensors count their edits
        calls, _ = _trace(network, probe.clone(), layers)
    uses = Counter(layer for layer, _, _ in calls)
    for (conv, _, made), (relu, taken, _) in itertools.pairwise(calls):
        if (
            isinstance(conv, nn.Conv2d)
            and (conv.padding_mode, uses[conv], uses[relu]) == ("zeros", 1, 1)
            and not (isinstance(conv.padding, str) or "forward" in vars(conv))
            and isinstance(relu, nn.ReLU)
            and relu.inplace
            and taken is made
            and made._version == 1  # only the ReLU has written to it: no shortcut was added
        ):
            vars(conv)["forward"] = functools.partial(_conv_relu, conv.to(dtype))
            vars(relu)["forward"] = nn.Identity().forward


def _conv_relu(conv: nn.Conv2d, x: Tensor) -> Tensor:
    shape = conv.padding, conv.stride, conv.dilation, conv.groups
    return torch.ops.mkldnn._convolution_pointwise(
        x.to(conv.weight.dtype), conv.weight, conv.bias, *shape, "relu", [], ""
    )


def _fold_norms(network: nn.Module, probe: Tensor) -> Any:
    """Fold each BatchNorm into the convolution just before it. Returns the output before that."""
    names = {m: name for name, m in network.named_modules() if type(m) is nn.Conv2d or _is_norm(m)}
    calls, output = _trace(network, probe, names)
    makers = {id(result): layer for layer, _, result in calls if not _is_norm(layer)}
    pairs: dict[Any, Any] = {
        m: makers[id(x)] for m, x, _ in calls if _is_norm(m) and id(x) in makers
    }
    for norm, conv in pairs.items():
        statistics = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics)
        network.set_submodule(names[norm], getattr(norm, "act", nn.Identity()))  # timm's hold one
    return output


def _is_norm(layer: nn.Module) -> bool:
    return isinstance(layer, nn.BatchNorm2d) and layer.track_running_stats


def _alike(first: Any, second: Any) -> bool:
    pairs = zip(tree_leaves(first), tree_leaves(second), strict=True)
    return all((a - b).norm() <= 1e-2 * b.norm() for a, b in pairs if isinstance(a, Tensor))
