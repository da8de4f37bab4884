"""From a config to a detector's parts, with clear errors."""

from typing import Any

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from detectron2.utils.registry import Registry

from .. import checkpoint
from ..config import misfit_of, resolve, with_values
from ..data.catalog import model_classes
from ..errors import ConfigError
from .registry import lookup


def model_config(cfg: CfgNode) -> tuple[CfgNode, str]:
    """`cfg` resolved and with its classes, and how ``MODEL.WEIGHTS`` differ from it, if they do.

    Detectron2's own classes build a model from a config as the user left it.
    """
    stored = checkpoint.peek(cfg.MODEL.WEIGHTS) if cfg.MODEL.WEIGHTS else None
    order, cfg = cfg.INPUT.FORMAT, resolve(cfg, stored)
    if order != cfg.INPUT.FORMAT:
        raise ConfigError(
            f"a model of {len(cfg.MODEL.PIXEL_MEAN)} bands needs INPUT.FORMAT "
            f"{cfg.INPUT.FORMAT}, or DefaultPredictor reorders them; load_config sets it"
        )
    if not (classes := model_classes(cfg)):
        raise ConfigError("no classes: set MODEL.WEIGHTS, DATASETS.TRAIN or ORIENT.CLASSES")
    if not cfg.ORIENT.CLASSES:
        cfg = resolve(with_values(cfg, {"ORIENT.CLASSES": classes}), stored)
    return cfg, misfit_of(cfg, stored)


def build_backbone(cfg: CfgNode) -> Backbone:
    """The one that ``MODEL.BACKBONE.NAME`` names: ours, Detectron2's or the user's."""
    name = cfg.MODEL.BACKBONE.NAME
    build = lookup(BACKBONE_REGISTRY, name, "MODEL.BACKBONE.NAME")
    try:
        return build(cfg, ShapeSpec(channels=len(cfg.MODEL.PIXEL_MEAN)))
    except (AssertionError, LookupError) as error:  # as Detectron2's tell of a bad config
        raise ConfigError(
            f"{name} cannot be built ({error!r}). Detectron2's backbones need "
            "MODEL.RESNETS.OUT_FEATURES and, for an FPN, MODEL.FPN.IN_FEATURES among those"
        ) from error


def part_of(family: type, cfg: CfgNode, registry: Registry) -> Any:
    """A registered head, matcher or loss. One that names its ``detector`` suits no other."""
    node = registry._name
    name, key = cfg.ORIENT[node].NAME, f"ORIENT.{node}.NAME"
    part = lookup(registry, name, key)
    owner = getattr(part, "detector", family.__name__)
    if owner not in (base.__name__ for base in family.__mro__):
        raise ConfigError(f"{key} is {name}, which is a part of {owner}, not of {family.__name__}")
    return part
