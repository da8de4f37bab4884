"""Where a run's weights start from: ImageNet, a checkpoint to fine-tune, or its own last one."""

import logging
from pathlib import Path

import torch
from detectron2.config import CfgNode, get_cfg

from .. import checkpoint
from ..data.classes import class_key
from ..data.fitting import fit_config
from ..errors import ConfigError, DataError
from ..loading import LOADED_BY_CALLER, adopt_input, adopt_sizes
from ..modeling import OrientedDetector, build_detector
from ..modeling.layers import OutputConv
from .plan import DataPlan

logger = logging.getLogger(__name__)

# A resumed run cannot change these.
_FIXED_FOR_A_RUN = (
    "ORIENT.INPUT.SCALE",
    "ORIENT.INPUT.BANDS",
    "ORIENT.SOLVER.OPTIMIZER",
    "ORIENT.BACKBONE.PRETRAINED",
    "ORIENT.BACKBONE.FROZEN_NORM",
)


def starting_model(cfg: CfgNode, data: DataPlan, last: Path | None) -> OrientedDetector:
    """Complete `cfg` from the data or the run's `last` checkpoint, and build its model.

    The model has those tensors of ``MODEL.WEIGHTS`` that still fit the classes and bands.
    """
    cfg.ORIENT.CLASSES = data.classes
    if last:
        stored = checkpoint.read(last, lazily=True)
        adopt_input(cfg, stored)
        adopt_sizes(cfg, stored)
        cfg.ORIENT.INPUT.DTYPE = cfg.ORIENT.INPUT.DTYPE or "uint8"
        cfg.ORIENT.INPUT.RESOLUTION = cfg.ORIENT.INPUT.RESOLUTION or -1.0
        cfg.ORIENT.AUGMENT.CROP = cfg.ORIENT.AUGMENT.CROP or stored["config"]["ORIENT.AUGMENT.CROP"]
        # The optimiser's state fits only the layers that were trained.
        default = get_cfg().MODEL.BACKBONE.FREEZE_AT
        cfg.MODEL.BACKBONE.FREEZE_AT = stored["config"].get("MODEL.BACKBONE.FREEZE_AT", default)
        cfg.SOLVER.MAX_ITER = cfg.SOLVER.MAX_ITER or stored["config"].get("SOLVER.MAX_ITER", 0)
    elif cfg.MODEL.WEIGHTS:
        adopt_sizes(cfg, checkpoint.read(cfg.MODEL.WEIGHTS, lazily=True))
    fit_config(cfg, data.train)
    own, source = cfg.clone(), cfg.MODEL.WEIGHTS
    if last or source:
        own.MODEL.WEIGHTS = LOADED_BY_CALLER
    if last or not source:
        return build_detector(own)
    stored = checkpoint.read(source)
    checkpoint.verify_network(stored, cfg, source)
    if len(stored["pixel_mean"]) != len(cfg.MODEL.PIXEL_MEAN):  # the stem starts afresh
        cfg.MODEL.BACKBONE.FREEZE_AT = own.MODEL.BACKBONE.FREEZE_AT = 0
    model = build_detector(own)
    afresh = "; ".join(_load_what_fits(model, stored))
    logger.info("Loaded %s%s", source, afresh and f"; starting afresh: {afresh}")
    return model


def _load_what_fits(model: OrientedDetector, stored: checkpoint.Checkpoint) -> list[str]:
    """Each class keeps what was learned under its name. Returns what starts afresh."""
    tensors, offered, afresh = model.state_dict(), dict(stored["model"]), []
    old, new = (list(map(class_key, names)) for names in (stored["classes"], model.classes))
    unknown = ", ".join(name for name in model.classes if class_key(name) not in old)
    for name, layer in model.named_modules():
        if isinstance(layer, OutputConv) and (rows := layer.per_class):
            for key in {f"{name}.weight", f"{name}.bias"} & set(offered):
                learned = dict(zip(old, offered[key].split(rows), strict=False))
                fresh = zip(new, tensors[key].cpu().split(rows), strict=False)
                parts = [learned.get(label, own) for label, own in fresh]
                offered[key] = torch.cat([*parts, offered[key][rows * len(old) :]])
            afresh += [f"{name} for {unknown}"] if unknown else []
    for key in [key for key in tensors if not key.startswith("pixel_")]:
        if key in offered and offered[key].shape == tensors[key].shape:
            tensors[key] = offered[key]
        else:
            afresh.append(key)
    model.load_state_dict(tensors)
    return afresh


def verify_resumable(
    stored: checkpoint.Checkpoint, path: Path, cfg: CfgNode, data: DataPlan
) -> None:
    """Refuse to resume a checkpoint of another model or other data."""
    checkpoint.verify(stored, cfg, path)
    values = checkpoint.plain(cfg)
    for key in _FIXED_FOR_A_RUN:
        if (was := stored["config"].get(key, values[key])) != values[key]:
            raise ConfigError(f"cannot resume: {key} is {values[key]}, but was {was} for {path}")
    if stored["trainer"].get("data", data.fingerprint) != data.fingerprint:
        raise DataError(
            f"cannot resume: {path} was trained on other images or labels. To fine-tune it on "
            "these, make it MODEL.WEIGHTS and choose a new OUTPUT_DIR"
        )
