"""The learning-rate schedule."""

import math
import warnings
from typing import Any

from detectron2.config import CfgNode
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from ..config import chosen_keys, refuse

_COSINE, _STEPS = "WarmupCosineLR", "WarmupMultiStepLR"


class RateSchedule(LRScheduler):
    """Warm-up and decay as shares of `max_iter`, which a timed run keeps moving.

    Detectron2's own ``SOLVER`` keys for either take their place where the user has set them.
    """

    def __init__(self, cfg: CfgNode, optimizer: Optimizer) -> None:
        stock, ours, chosen = cfg.SOLVER, cfg.ORIENT.SOLVER, chosen_keys(cfg)
        if stock.LR_SCHEDULER_NAME not in (_COSINE, _STEPS):
            refuse("SOLVER.LR_SCHEDULER_NAME")
        self.max_iter = stock.MAX_ITER
        self.decay, self.final, self.gamma = ours.DECAY, ours.FINAL_LR, stock.GAMMA
        self.milestones: list[int] | None = None
        if stock.LR_SCHEDULER_NAME == _COSINE:
            self.decay, self.final = "cosine", 0.0
        elif "SOLVER.STEPS" in chosen or "SOLVER.LR_SCHEDULER_NAME" in chosen:
            self.decay = "steps"
            self.milestones = list(stock.STEPS) if "SOLVER.STEPS" in chosen else None
        if "SOLVER.GAMMA" in chosen and self.decay != "steps":
            refuse("SOLVER.GAMMA")
        self.final = stock.BASE_LR_END / stock.BASE_LR or self.final
        self.warmup_share, self.warmup_steps = ours.WARMUP, stock.WARMUP_ITERS
        stock_warmup = any(name.startswith("SOLVER.WARMUP_") for name in chosen)
        self.warmup_factor = stock.WARMUP_FACTOR if stock_warmup else None
        self.warmup_rises = stock.WARMUP_METHOD == "linear"
        super().__init__(optimizer)

    def get_lr(self) -> list[Any]:
        """Each group's rate for the coming step."""
        factor = self.factor(self.last_epoch)
        return [rate * factor for rate in self.base_lrs]

    def factor(self, step: int) -> float:
        """The share of the base rate at `step`."""
        return self._decayed(step) * self._warmed(step)

    def _decayed(self, step: int) -> float:
        progress = step / max(1, self.max_iter)
        if self.decay == "cosine":
            return self.final + (1 - self.final) * (1 + math.cos(math.pi * progress)) / 2
        if self.decay == "exponential":
            return self.final**progress
        if self.milestones is None:
            return self.gamma ** ((progress >= 2 / 3) + (progress >= 11 / 12))
        return self.gamma ** sum(step >= milestone for milestone in self.milestones)

    def _warmed(self, step: int) -> float:
        length = self.warmup_share * self.max_iter if self.warmup_steps < 0 else self.warmup_steps
        if self.warmup_factor is None or step >= length:
            return min(1, (step + 1) / max(1, length))
        return self.warmup_factor + (1 - self.warmup_factor) * self.warmup_rises * step / length


def advance(scheduler: LRScheduler, steps: int) -> None:
    """Take a new scheduler to where a resumed run has got, by the config as it is now."""
    if isinstance(scheduler, RateSchedule):  # which depends on the step's number alone
        scheduler.last_epoch, steps = steps - 1, 1
    with warnings.catch_warnings(action="ignore"):  # that the optimiser has taken no step
        for _ in range(steps):
            scheduler.step()
