"""Making a config from a YAML file, a user's overrides and a checkpoint."""

import difflib
import hashlib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode, get_cfg
from detectron2.data import MetadataCatalog

from .. import checkpoint
from ..errors import ConfigError, WeightsError
from .checking import cast
from .describing import described_values
from .files import read_config_file
from .keys import RETIRED
from .resolving import chosen_keys, nearest_recipe, remember_chosen, resolve
from .values import Values, assign, flatten

type Config = str | Path | CfgNode


def load_config(
    config: Config | None = None, weights: str | Path | None = None, opts: Sequence[Any] = ()
) -> CfgNode:
    """A config that is ready for ``DefaultPredictor`` or for `Trainer`.

    Args:
        config: a YAML file, the name of a shipped one, or a config. Left out, it is the shipped one
            that the checkpoint was trained with.
        weights: a checkpoint, which supplies the network, classes, normalisation, scale and search.
        opts: KEY, VALUE, KEY, VALUE, ... These win over both.
    """
    overrides = parse_overrides(opts)
    if weights is not None:
        overrides["MODEL.WEIGHTS"] = str(weights)
    if config is None:
        if not (path := overrides.get("MODEL.WEIGHTS")):
            raise ConfigError("give a config file, weights, or both")
        config = recipe_of(checkpoint.peek(path), path)
    cfg = resolve(user_config(config, overrides))
    cfg.defrost()
    _name_classes_for_predictor(cfg)
    return cfg


def recipe_of(stored: checkpoint.Checkpoint | None, path: str | Path) -> str:
    """The shipped config to open a checkpoint with, where the user names none."""
    if not (stored and stored["config"]):
        raise WeightsError(f"{path} does not describe its model: give its config file too")
    return nearest_recipe(described_values(stored))


def user_config(config: Config, overrides: Values) -> CfgNode:
    """`config` with these overrides, as the user has written it and not yet resolved."""
    if isinstance(config, CfgNode):
        cfg = config.clone()
        cfg.defrost()
    else:
        cfg = get_cfg()
        assign(cfg, _known(read_config_file(config), flatten(cfg), own_nodes=True))
    overrides = _known(overrides, flatten(cfg), own_nodes=False)
    chosen = set(chosen_keys(cfg))
    if "ORIENT.DATA.PATH" in overrides:  # it stands in for all the data that the config names
        chosen -= {"ORIENT.DATA.MORE_PATHS", "DATASETS.TRAIN", "DATASETS.TEST"}
    if "SOLVER.MAX_ITER" in overrides:
        overrides.setdefault("ORIENT.SOLVER.MINUTES", 0.0)
    overrides = _following_batch(flatten(cfg), overrides) | overrides
    chosen |= set(overrides)
    assign(cfg, overrides)
    remember_chosen(cfg, chosen)
    return cfg


def parse_overrides(opts: Sequence[Any]) -> Values:
    """KEY, VALUE, KEY, VALUE, ... as a dict."""
    if len(opts) % 2:
        raise ConfigError(f"overrides come as KEY VALUE pairs, but got {' '.join(map(str, opts))}")
    return dict(zip(opts[::2], opts[1::2], strict=True))


def _known(values: Values, known: Values, own_nodes: bool) -> Values:
    """`values` in their keys' types. With `own_nodes`, a node that is no misspelling is added."""
    result = {}
    for name, value in values.items():
        if name in known:
            result[name] = cast(name, value)
        elif own_nodes and _in_own_node(name, known):
            result[name] = value
        elif name not in RETIRED:
            close = difflib.get_close_matches(str(name).upper(), known, 1)
            raise ConfigError(
                f"unknown config key {name}" + "".join(f"; did you mean {c}?" for c in close)
            )
    return result


def _in_own_node(name: str, known: Values) -> bool:
    *nodes, _ = name.split(".")
    for depth, node in enumerate(nodes):
        paths = (key.split(".") for key in known)
        siblings = {path[depth] for path in paths if path[:depth] == nodes[:depth] and path[depth:]}
        if node not in siblings:
            misspelled = difflib.get_close_matches(node.upper(), siblings, 1, cutoff=0.8)
            return bool(siblings) and not misspelled and nodes[0] != "ORIENT"
    return False


def _following_batch(values: Values, overrides: Values) -> Values:
    """The rate and the steps that suit an overridden batch size."""
    old, new = values["SOLVER.IMS_PER_BATCH"], overrides.get("SOLVER.IMS_PER_BATCH", 0)
    if min(old, new) <= 0 or old == new:
        return {}
    power = 1 if (values | overrides)["ORIENT.SOLVER.OPTIMIZER"] == "sgd" else 0.5
    return {
        "SOLVER.BASE_LR": values["SOLVER.BASE_LR"] * (new / old) ** power,
        "SOLVER.MAX_ITER": math.ceil(values["SOLVER.MAX_ITER"] * old / new),
    }


def _name_classes_for_predictor(cfg: CfgNode) -> None:
    """``DefaultPredictor.metadata`` is that of the first test set, so a recipe's may not fit."""
    classes, chosen = list(cfg.ORIENT.CLASSES), chosen_keys(cfg)
    if not (cfg.MODEL.WEIGHTS and classes) or "DATASETS.TEST" in chosen:
        return
    tests = cfg.DATASETS.TEST
    if not tests or MetadataCatalog.get(tests[0]).get("thing_classes") != classes:
        name = f"model_classes_{hashlib.sha1(ascii(classes).encode()).hexdigest()[:8]}"
        MetadataCatalog.get(name).set(thing_classes=classes)
        cfg.DATASETS.TEST = (name,)
        remember_chosen(cfg, chosen)
