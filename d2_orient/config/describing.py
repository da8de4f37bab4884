"""The part of a config that is stored with a model."""

from typing import Any

from detectron2.config import CfgNode

from .keys import RETIRED, Role
from .stock_keys import defaults, key_of
from .values import Values, flatten, plain

# A resumed run cannot change these.
FIXED_FOR_A_RUN = (
    "MODEL.BACKBONE.FREEZE_AT",
    "ORIENT.INPUT.SCALE",
    "ORIENT.INPUT.BANDS",
    "ORIENT.SOLVER.OPTIMIZER",
    "ORIENT.BACKBONE.PRETRAINED",
    "ORIENT.BACKBONE.FROZEN_NORM",
)
# It takes these from its checkpoint if the config leaves them open.
FOUND_BY_A_RUN = ("SEED", "SOLVER.MAX_ITER", "ORIENT.SOLVER.MINUTES", "ORIENT.AUGMENT.CROP")


def role_of(name: str) -> Role:
    """That of any key."""
    return key.role if (key := key_of(name)) else Role.RUN


def describe(cfg: CfgNode) -> dict[str, Any]:
    """A checkpoint's entries for the model that `cfg` describes. They hold no path."""
    values = {name: plain(value) for name, value in flatten(cfg).items()}
    config = {
        name: value
        for name, value in values.items()
        if role_of(name) is not Role.RUN
        and (name.startswith("ORIENT.") or value != plain(defaults()[name]))
    }
    # A user's own parts may need these to be built. Text is left out, as it could be private.
    own = {
        name: value
        for name, value in values.items()
        if name not in defaults() and name not in RETIRED and _is_numeric(value)
    }
    return {
        "config": config,
        "own_keys": own,
        "classes": values["ORIENT.CLASSES"],
        "bands": _band_names(cfg),
        "pixel_mean": values["MODEL.PIXEL_MEAN"],
        "pixel_std": values["MODEL.PIXEL_STD"],
    }


def run_settings(cfg: CfgNode) -> Values:
    """What else a run needs of its config to be resumed."""
    values = flatten(cfg)
    return {name: plain(values[name]) for name in (*FIXED_FOR_A_RUN, *FOUND_BY_A_RUN)}


def described_values(contents: dict[str, Any]) -> Values:
    """The reverse of `describe`. Keys that it lacks have their defaults, and retired ones go."""
    if not contents["config"]:
        return {}
    stored = defaults() | contents["config"]
    stored["MODEL.PIXEL_MEAN"], stored["MODEL.PIXEL_STD"] = (
        contents["pixel_mean"],
        contents["pixel_std"],
    )
    return {name: value for name, value in stored.items() if role_of(name) is not Role.RUN}


def _is_numeric(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_numeric, value))
    return type(value) in (bool, int, float)


def _band_names(cfg: CfgNode) -> list[str]:
    count, chosen = len(cfg.MODEL.PIXEL_MEAN), cfg.ORIENT.INPUT.BANDS
    if count == 3 and not chosen:
        return ["red", "green", "blue"]
    numbers = chosen * (count // len(chosen)) if chosen else range(1, count + 1)
    return [f"band {number}" for number in numbers]
