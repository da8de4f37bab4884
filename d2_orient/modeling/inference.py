"""A faster copy of a network for prediction: BatchNorm folded, wide convolutions replaced."""

import copy
from typing import Any

from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights
from torch.utils._pytree import tree_leaves

from .winograd import WinogradConv


class InferenceCopy:
    """Computes what `network` does in evaluation, for as long as it is `current`."""

    def __init__(self, network: nn.Module, probe: Tensor, winograd: bool) -> None:
        """`probe` is a small input, which shows how the layers are connected."""
        self._sources = [t for t in network.state_dict().values() if not t.is_inference()]
        self._edits = self._count_edits()
        self.network = copy.deepcopy(network)
        expected = _fold_norms(self.network, probe)
        if not _alike(self.network(probe), expected):  # a convolution also fed something else
            self.network = copy.deepcopy(network)
        for layer in self.network.modules():
            if winograd and isinstance(layer, nn.Conv2d) and WinogradConv.suits(layer):
                # The layer stays in place, since Detectron2's FPN also keeps it in a plain list.
                layer.forward = WinogradConv(layer)  # type: ignore[method-assign,assignment]

    @property
    def current(self) -> bool:
        """Whether the original's tensors are as they were."""
        return self._edits == self._count_edits()

    def _count_edits(self) -> int:
        return sum(tensor._version for tensor in self._sources)


def _fold_norms(network: nn.Module, probe: Tensor) -> Any:
    """Fold each BatchNorm into the convolution just before it. Returns the output before that."""
    calls: list[tuple[nn.Module, Tensor, Tensor]] = []
    names = {m: name for name, m in network.named_modules() if type(m) is nn.Conv2d or _is_norm(m)}
    hooks = [m.register_forward_hook(lambda m, x, y: calls.append((m, x[0], y))) for m in names]
    output = network(probe)
    for hook in hooks:
        hook.remove()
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
