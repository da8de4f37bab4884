"""What a run starts from: its config, completed from the data, and its first weights."""

import logging
import secrets
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils import comm
from torch import nn

from .. import checkpoint
from ..config import misfit_of, resolve, with_values
from ..data.fitting import fit_config
from ..errors import WeightsError
from ..modeling import OrientedDetector
from ..modeling.weights import load_to_fine_tune
from .plan import DataPlan, plan_data, use_folders

logger = logging.getLogger(__name__)


def training_config(cfg: CfgNode) -> CfgNode:
    """A copy of `cfg` with what our recipes take from the data: classes, sizes and schedule.

    `Trainer` does this itself. Call it for Detectron2's ``DefaultTrainer`` or a loop of your own.
    """
    cfg = resolve(cfg, learn=lambda open_cfg: _learn(open_cfg, holding_out=False))
    cfg.defrost()
    return cfg


def plan_run(cfg: CfgNode, last: Path | None) -> tuple[CfgNode, DataPlan]:
    """The complete config and the data of a new run, or of one that has a `last` checkpoint."""
    source, plans = str(last or cfg.MODEL.WEIGHTS), []
    stored = checkpoint.peek(source) if source else None

    def learn(open_cfg: CfgNode) -> None:
        plans.append(_learn(open_cfg, holding_out=True))
        if open_cfg.SEED < 0:
            open_cfg.SEED = comm.all_gather(secrets.randbelow(2**31))[0]
        bands = len(open_cfg.MODEL.PIXEL_MEAN)
        if stored and len(stored.get("pixel_mean", range(bands))) != bands:
            open_cfg.MODEL.BACKBONE.FREEZE_AT = 0  # the stem starts afresh

    own = with_values(cfg, {"MODEL.WEIGHTS": source})
    own = resolve(own, stored, learn=learn, resuming=bool(last), stock_classes=False)
    if last and (misfit := misfit_of(own, stored)):
        raise WeightsError(f"cannot resume: {misfit}")
    return with_values(own, {"MODEL.WEIGHTS": cfg.MODEL.WEIGHTS}), plans[0]


def _learn(cfg: CfgNode, holding_out: bool) -> DataPlan:
    use_folders(cfg)
    data = plan_data(cfg, holding_out)
    cfg.ORIENT.CLASSES = data.classes
    fit_config(cfg, data.train)
    return data


def load_first_weights(model: nn.Module, source: str) -> None:
    """Give a new model those tensors of any `source` that fit its classes and bands."""
    if source:
        afresh = "; ".join(load_to_fine_tune(model, checkpoint.read(source), source))
        logger.info("Loaded %s%s", source, afresh and f"; starting afresh: {afresh}")
    for detector in (m for m in model.modules() if isinstance(m, OrientedDetector)):
        detector.guard.trust()
