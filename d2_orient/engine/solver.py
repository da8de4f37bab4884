"""The optimiser, the learning-rate schedule and the weight average."""

import copy
import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn
from torch.optim import Optimizer

from .. import hardware
from ..modeling import OrientedDetector
from ..modeling.trunk import TimmTrunk
from ..modeling.vit import WindowedViT
from .muon import Muon, hidden_kernels


def build_optimizers(cfg: CfgNode, model: nn.Module) -> list[Optimizer]:
    """Optimisers that share the parameters out. Biases and norms take ``WEIGHT_DECAY_NORM``."""
    solver, name = cfg.SOLVER, cfg.ORIENT.SOLVER.OPTIMIZER
    kernels = hidden_kernels(model) if name == "muon" else []
    scales, taken = _rate_scales(cfg, model), set(kernels)

    def grouped(parameters: Iterable[Tensor]) -> list[dict[str, Any]]:
        alike = defaultdict(list)
        for parameter in parameters:
            decay = solver.WEIGHT_DECAY if parameter.ndim > 1 else solver.WEIGHT_DECAY_NORM
            alike[decay, scales.get(parameter, 1.0)].append(parameter)
        return [
            {"params": members, "weight_decay": decay, "rate_scale": scale}
            for (decay, scale), members in alike.items()
        ]

    groups = grouped(p for p in model.parameters() if p.requires_grad and p not in taken)
    rate, momentum = solver.BASE_LR, solver.MOMENTUM
    if name == "sgd":
        return [torch.optim.SGD(groups, rate, momentum, nesterov=solver.NESTEROV, fused=True)]
    if name == "adamw":
        return [torch.optim.AdamW(groups, rate, betas=(momentum, 0.999), fused=True)]
    bf16 = hardware.uses_bf16(next(model.parameters()).device, cfg.ORIENT.PRECISION)
    dtype = torch.bfloat16 if bf16 else torch.float32
    return [
        torch.optim.AdamW(groups, rate, betas=(momentum, 0.99), fused=True),
        Muon(grouped(kernels), rate, momentum, solver.WEIGHT_DECAY, dtype),
    ]


def _rate_scales(cfg: CfgNode, model: nn.Module) -> dict[Tensor, float]:
    """The share of the rate at which each of a trunk's parameters learns."""
    keys = cfg.ORIENT.SOLVER
    for module in model.modules():
        if isinstance(module, WindowedViT):
            return {p: keys.LAYER_DECAY**depth for p, depth in module.layer_depths().items()}
        if isinstance(module, TimmTrunk) and cfg.ORIENT.BACKBONE.PRETRAINED:
            return dict.fromkeys(module.parameters(), keys.TRUNK_RATE)
    return {}


def rate_factor(step: int, steps: int, keys: CfgNode) -> float:
    """The share of the base rate at `step`, for the ``ORIENT.SOLVER`` node `keys`."""
    progress = step / steps
    if keys.DECAY == "cosine":
        decay = keys.FINAL_LR + (1 - keys.FINAL_LR) * (1 + math.cos(math.pi * progress)) / 2
    elif keys.DECAY == "exponential":
        decay = keys.FINAL_LR**progress
    else:
        decay = 0.1 ** ((progress >= 2 / 3) + (progress >= 11 / 12))
    return decay * min(1, (step + 1) / max(1, keys.WARMUP * steps))


class WeightAverage:
    """A copy of a model that trails it: a mean over about the last `share` of the steps so far."""

    def __init__(self, model: OrientedDetector, share: float) -> None:
        self.model = copy.deepcopy(model).requires_grad_(False)
        self.model.has_weights = True
        self.share = share
        self._own, self._followed = _floats(self.model), _floats(model)

    def update(self, step: int) -> None:
        """Move towards the model as it is after `step`."""
        torch._foreach_lerp_(self._own, self._followed, 1 / (1 + self.share * step))


def _floats(model: nn.Module) -> list[Tensor]:
    return [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
