"""Regression losses. Each maps errors to losses, element by element.

The anchor model gives them its five delta errors, and the point model gives them 1 - GIoU.
"""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn
from torch.nn import functional

from ..registry import LOSS_REGISTRY


@LOSS_REGISTRY.register()
class GDELoss(nn.Module):
    """The loss whose gradient is 1 - exp(-beta * |error|)."""

    detector = "SOBANet"

    @configurable
    def __init__(self, *, beta: float = 15.0) -> None:
        super().__init__()
        self.beta = beta

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        """Reads ``ORIENT.LOSS.BETA``."""
        return {"beta": cfg.ORIENT.LOSS.BETA}

    def forward(self, error: Tensor) -> Tensor:
        """One loss for each error."""
        size = error.abs()
        return size + torch.expm1(-self.beta * size) / self.beta


@LOSS_REGISTRY.register()
class L1Loss(nn.Module):
    """The point model's control: the error itself, which there is the plain GIoU loss."""

    detector = "SOBANet"

    def __init__(self, cfg: CfgNode | None = None) -> None:
        super().__init__()

    def forward(self, error: Tensor) -> Tensor:
        """One loss for each error."""
        return error.abs()


@LOSS_REGISTRY.register()
class SmoothL1Loss(L1Loss):
    """The anchor model's control, quadratic below 1/9."""

    def forward(self, error: Tensor) -> Tensor:
        """One loss for each error."""
        return functional.smooth_l1_loss(
            error, torch.zeros_like(error), reduction="none", beta=1 / 9
        )
