"""Where a run's weights start from: ImageNet, a checkpoint to fine-tune, or its own last one."""

import logging
from pathlib import Path

from detectron2.config import CfgNode, get_cfg

from .. import checkpoint
from ..data.fitting import fit_config
from ..errors import ConfigError, DataError
from ..loading import LOADED_BY_CALLER, adopt_input, adopt_sizes
from ..modeling import OrientedDetector, build_detector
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
    tensors = model.state_dict()
    fitting = {
        key: tensor
        for key, tensor in stored["model"].items()
        if key in tensors and tensor.shape == tensors[key].shape and not key.startswith("pixel_")
    }
    model.load_state_dict(tensors | fitting)
    afresh = ", ".join(
        key for key in tensors if key not in fitting and not key.startswith("pixel_")
    )
    logger.info("Loaded %s%s", source, afresh and f"; starting afresh: {afresh}")
    return model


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
