"""From a batch to changed weights: several processes, parts of a batch, and mixed precision."""

import contextlib
import math

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from ..config import recipe_values
from ..data.mapper import Sample
from ..errors import ConfigError
from ..modeling.synced_norm import SyncedNorms
from ..system import hardware
from .faults import BadSteps
from .solver import clip_gradients

_ENOUGH_FOR_A_NORM = 8  # windows; processes that have fewer share their BatchNorm statistics
_LESS_MEMORY = (
    "raise ORIENT.SOLVER.ACCUMULATE, which splits each batch, or lower SOLVER.IMS_PER_BATCH or "
    "ORIENT.AUGMENT.CROP"
)


class Stepper:
    """Takes the steps of a run. One whose gradient is not finite changes nothing."""

    def __init__(self, cfg: CfgNode, model: nn.Module) -> None:
        self.cfg, self.parts = cfg, cfg.ORIENT.SOLVER.ACCUMULATE
        processes, device = comm.get_world_size(), next(model.parameters()).device
        windows = cfg.SOLVER.IMS_PER_BATCH // (processes * self.parts)
        if not windows:
            raise ConfigError(
                "SOLVER.IMS_PER_BATCH must be at least the number of processes times "
                "ORIENT.SOLVER.ACCUMULATE"
            )
        self.model = _distributed(cfg, model, device) if processes > 1 else model
        self.syncs_norms = processes > 1 and windows < _ENOUGH_FOR_A_NORM
        half = hardware.network_dtype(device, cfg.ORIENT.PRECISION) == torch.float16
        self.scaler = torch.amp.GradScaler(device.type, enabled=half)
        self._bad_steps = BadSteps(model)

    def step(self, optimizer: Optimizer, batch: list[Sample], number: int) -> dict[str, float]:
        """The losses and the gradient's norm, or nothing if the step was skipped."""
        parameters = [p for group in optimizer.param_groups for p in group["params"]]
        for parameter in parameters:
            parameter.grad = None
        self._bad_steps.before_step()
        with hardware.memory_advice(_LESS_MEMORY):
            names, losses = self.backward(batch)
        self.scaler.unscale_(optimizer)
        norm = clip_gradients(self.cfg, parameters)
        values = torch.stack([*losses, losses.sum(), norm]).tolist()
        if finite := math.isfinite(values[-1]):  # the gradient is shared, so all processes agree
            self._bad_steps.in_a_row = 0
            optimizer.step()
        else:  # in float16, that is how the scale of the loss is found
            self._bad_steps.undo(number, expected=self.scaler.get_scale() > 1)
        self.scaler.update()
        names = [*names, "total_loss", "gradient_norm"]
        return dict(zip(names, values, strict=True)) if finite else {}

    def backward(self, batch: list[Sample]) -> tuple[list[str], Tensor]:
        """Add up the gradient over the parts of a batch. Returns the losses' names and values."""
        means = []
        for part in range(self.parts):
            with contextlib.ExitStack() as stack:
                if isinstance(self.model, DistributedDataParallel) and part < self.parts - 1:
                    stack.enter_context(self.model.no_sync())
                with SyncedNorms() if self.syncs_norms else contextlib.nullcontext():
                    losses = self.model(batch[part :: self.parts])
                shares = torch.stack(list(losses.values())) / self.parts
                self.scaler.scale(shares.sum()).backward()
            means.append(shares.detach())
        return list(losses), torch.stack(means).sum(0)


def _distributed(cfg: CfgNode, model: nn.Module, device: torch.device) -> nn.Module:
    devices = [device] if device.type == "cuda" else None
    spare = may_have_spare_parameters(cfg, model)
    return DistributedDataParallel(
        model, devices, broadcast_buffers=False, find_unused_parameters=spare
    )


def may_have_spare_parameters(cfg: CfgNode, model: nn.Module) -> bool:
    """Another backbone than the recipe's may, and timm leaves ConvNeXt the norm of its head."""
    recipe = recipe_values(cfg.ORIENT.RECIPE)
    backbones = recipe["MODEL.BACKBONE.NAME"], recipe["ORIENT.BACKBONE.NAME"]
    another = backbones != (cfg.MODEL.BACKBONE.NAME, cfg.ORIENT.BACKBONE.NAME)
    return another or any(".model.head." in name for name, _ in model.named_parameters())
