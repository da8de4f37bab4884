"""The optimiser, the learning-rate schedule and the weight average."""

import copy
import math

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from ..modeling import OrientedDetector


def build_optimizer(cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
    """AdamW or SGD. Biases and norms take ``SOLVER.WEIGHT_DECAY_NORM``."""
    solver = cfg.SOLVER
    learned = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [
        {"params": [p for p in learned if p.ndim > 1], "weight_decay": solver.WEIGHT_DECAY},
        {"params": [p for p in learned if p.ndim <= 1], "weight_decay": solver.WEIGHT_DECAY_NORM},
    ]
    if cfg.ORIENT.SOLVER.OPTIMIZER == "sgd":
        return torch.optim.SGD(
            groups, solver.BASE_LR, solver.MOMENTUM, nesterov=solver.NESTEROV, fused=True
        )
    if cfg.ORIENT.X.MUON:
        return Muon(model, solver.BASE_LR, solver.WEIGHT_DECAY, cfg.ORIENT.X.MUON)
    return torch.optim.AdamW(
        groups, solver.BASE_LR, betas=(solver.MOMENTUM, cfg.ORIENT.X.BETA2), fused=True
    )


class Muon(torch.optim.AdamW):
    def __init__(self, model, lr, decay, gain):
        named = dict(model.named_parameters())
        big = {
            n: p for n, p in named.items() if p.ndim == 4 and p.shape[1] >= 16 and "output" not in n
        }
        super().__init__(
            [{"params": [p for n, p in named.items() if n not in big]}],
            lr,
            betas=(0.9, 0.99),
            weight_decay=0,
            fused=True,
        )
        self.big, self.decay, self.gain = list(big.values()), decay, gain
        self.m = [torch.zeros_like(p) for p in self.big]

    @torch.no_grad()
    def step(self):
        super().step()
        lr = self.param_groups[0]["lr"]
        grads = [p.grad for p in self.big]
        torch._foreach_lerp_(self.m, grads, 0.1)
        ups = torch._foreach_lerp(grads, self.m, 0.9)
        shapes = {}
        for p, u in zip(self.big, ups):
            u = u.permute(0, 2, 3, 1).flatten(1)
            t = u.shape[0] > u.shape[1]
            u = u.T if t else u
            shapes.setdefault(u.shape, []).append((p, u, t))
        for shape, items in shapes.items():
            x = torch.stack([u for _, u, _ in items])
            x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)
            for _ in range(5):
                a = x @ x.mT
                x = torch.baddbmm(
                    x, torch.baddbmm(a, a, a, beta=-4.775, alpha=2.0315), x, beta=3.4445
                )
            for (p, _, t), u in zip(items, x):
                q = p.permute(0, 2, 3, 1)
                q.add_(
                    (u.T if t else u).reshape(q.shape),
                    alpha=-lr * self.gain * 0.2 * shape[1] ** 0.5,
                )
        torch._foreach_mul_(self.big, 1 - lr * self.decay)
        for p in self.big:
            p.grad = None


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
    """A copy of a model that trails it, averaged over about the last `share` of the steps so far."""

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
