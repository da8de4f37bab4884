"""Muon (Jordan et al., 2024) for convolution kernels.

PyTorch's own takes only matrices, and always works in bf16, which many CPUs have to emulate.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from ..modeling.layers import OutputConv


def hidden_kernels(model: nn.Module) -> list[Tensor]:
    """The weights that Muon suits: not the first, the last or the depthwise convolutions."""
    convs = (
        m for m in model.modules() if isinstance(m, nn.Conv2d) and not isinstance(m, OutputConv)
    )
    return [
        conv.weight for conv in convs if conv.weight.requires_grad and conv.weight.shape[1] >= 16
    ]


def orthogonalised(matrices: Tensor) -> Tensor:
    """Wide ``Tensor[K, rows, columns]`` with singular values driven near 1 (Newton-Schulz)."""
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        x = torch.baddbmm(x, polynomial, x, beta=3.4445)
    return x


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, orthogonalised and scaled so that AdamW's rates suit it."""

    def __init__(
        self,
        kernels: list[Tensor] | list[dict[str, Any]],
        lr: float,
        momentum: float,
        weight_decay: float,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        """`dtype` is that in which updates are orthogonalised, which need not be exact."""
        self.dtype = dtype
        super().__init__(kernels, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        """Update every kernel that has a gradient. Those of one shape are treated in one batch."""
        for group in self.param_groups:
            self._update(group)

    def _update(self, group: dict[str, Any]) -> None:
        if not (kernels := [kernel for kernel in group["params"] if kernel.grad is not None]):
            return
        for kernel in kernels:
            if not self.state[kernel]:
                self.state[kernel]["momentum"] = torch.zeros_like(kernel)
        gradients = [kernel.grad for kernel in kernels]
        momenta = [self.state[kernel]["momentum"] for kernel in kernels]
        torch._foreach_lerp_(momenta, gradients, 1 - group["momentum"])
        torch._foreach_mul_(kernels, 1 - group["lr"] * group["weight_decay"])
        ahead, alike = torch._foreach_lerp(gradients, momenta, group["momentum"]), defaultdict(list)
        for kernel, update in zip(kernels, ahead, strict=True):
            alike[kernel.shape].append((kernel, update.permute(0, 2, 3, 1)))
        for members in alike.values():
            updates = torch.stack([update for _, update in members])
            flat = updates.flatten(2).to(self.dtype)
            tall = flat.shape[1] > flat.shape[2]
            steps = orthogonalised(flat.mT).mT if tall else orthogonalised(flat)
            size = group["lr"] * 0.2 * max(flat.shape[1:]) ** 0.5
            for (kernel, _), step in zip(members, steps.reshape(updates.shape), strict=True):
                kernel.sub_(step.permute(0, 3, 1, 2), alpha=size)
