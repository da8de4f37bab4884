"""The optimiser, gradient clipping and the weight average."""

import copy
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn
from torch.optim import Optimizer

from ..modeling.trunk import TimmTrunk
from ..modeling.vit import WindowedViT
from ..system import hardware
from .muon import Muon, hidden_kernels


class JoinedOptimizer(Optimizer):
    """Several optimisers as one, for schedulers and checkpoints."""

    def __init__(self, *parts: Optimizer) -> None:
        super().__init__([group for part in parts for group in part.param_groups], {})
        self.parts = parts

    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        """Each part updates its own groups."""
        groups = iter(self.param_groups)
        for part in self.parts:  # loading a state dict replaces both the state and the groups
            part.state = self.state
            part.param_groups = list(itertools.islice(groups, len(part.param_groups)))
            part.step()


def build_optimizer(cfg: CfgNode, model: nn.Module) -> Optimizer:
    """Norms take ``WEIGHT_DECAY_NORM``, and so do biases unless ``WEIGHT_DECAY_BIAS`` is set."""
    solver, name = cfg.SOLVER, cfg.ORIENT.SOLVER.OPTIMIZER
    kernels = hidden_kernels(model) if name == "muon" else []
    scales, taken = _rate_scales(cfg, model), set(kernels)
    biases = {parameter for key, parameter in model.named_parameters() if key.endswith(".bias")}

    def grouped(parameters: Iterable[Tensor]) -> list[dict[str, Any]]:
        alike = defaultdict(list)
        for parameter in parameters:
            decay = solver.WEIGHT_DECAY if parameter.ndim > 1 else solver.WEIGHT_DECAY_NORM
            scale = scales.get(parameter, 1.0)
            if parameter in biases:
                decay = decay if solver.WEIGHT_DECAY_BIAS is None else solver.WEIGHT_DECAY_BIAS
                scale *= solver.BIAS_LR_FACTOR
            alike[decay, scale].append(parameter)
        return [
            {"params": members, "weight_decay": decay, "lr": solver.BASE_LR * scale}
            for (decay, scale), members in alike.items()
        ]

    groups = grouped(p for p in model.parameters() if p.requires_grad and p not in taken)
    rate, momentum = solver.BASE_LR, solver.MOMENTUM
    if name == "sgd":
        return torch.optim.SGD(groups, rate, momentum, nesterov=solver.NESTEROV, fused=True)
    betas = momentum, 0.99 if name == "muon" else 0.999
    adamw = torch.optim.AdamW(groups, rate, betas=betas, fused=True)
    if not kernels:
        return adamw
    bf16 = hardware.uses_bf16(kernels[0].device, cfg.ORIENT.PRECISION)
    dtype = torch.bfloat16 if bf16 else torch.float32
    muon = Muon(grouped(kernels), rate, momentum, solver.WEIGHT_DECAY, dtype)
    return JoinedOptimizer(adamw, muon)


def _rate_scales(cfg: CfgNode, model: nn.Module) -> dict[Tensor, float]:
    """The share of the rate at which each of a trunk's parameters learns."""
    keys = cfg.ORIENT.SOLVER
    for module in model.modules():
        if isinstance(module, WindowedViT):
            return {p: keys.LAYER_DECAY**depth for p, depth in module.layer_depths().items()}
        if isinstance(module, TimmTrunk) and cfg.ORIENT.BACKBONE.PRETRAINED:
            return dict.fromkeys(module.parameters(), keys.TRUNK_RATE)
    return {}


def clip_gradients(cfg: CfgNode, parameters: Sequence[Tensor]) -> Tensor:
    """By ``SOLVER.CLIP_GRADIENTS`` if it is enabled. Returns their norm before clipping."""
    keys = cfg.SOLVER.CLIP_GRADIENTS
    if not keys.ENABLED:
        return nn.utils.clip_grad_norm_(parameters, cfg.ORIENT.SOLVER.CLIP_NORM, foreach=True)
    norm = nn.utils.get_total_norm([p.grad for p in parameters if p.grad is not None])
    if keys.CLIP_TYPE == "value":
        nn.utils.clip_grad_value_(parameters, keys.CLIP_VALUE)
    else:
        for part in [parameters] if keys.CLIP_TYPE == "full_model" else parameters:
            nn.utils.clip_grad_norm_(part, keys.CLIP_VALUE, keys.NORM_TYPE)
    return norm


class WeightAverage:
    """A copy of a model that trails it: a mean over about the last `share` of the steps so far."""

    def __init__(self, model: nn.Module, share: float) -> None:
        self.model = copy.deepcopy(model).requires_grad_(False)
        self.share = share
        self._own, self._followed = _floats(self.model), _floats(model)

    def update(self, step: int) -> None:
        """Move towards the model as it is after `step`."""
        torch._foreach_lerp_(self._own, self._followed, 1 / (1 + self.share * step))


def _floats(model: nn.Module) -> list[Tensor]:
    return [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
