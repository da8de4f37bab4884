"""The one rule by which a config is completed.

Each key takes its value from the first of these that has one:

1. the user, which is whatever differs from the shipped recipe, and every override;
2. the checkpoint, for the keys that describe a model;
3. the training data, for the keys that are still open;
4. the trunk, for its mean and standard deviation;
5. the recipe, and under it the defaults.
"""

import functools
from collections.abc import Callable, Collection
from typing import Any

from detectron2.config import CfgNode

from .. import checkpoint
from ..errors import ConfigError, WeightsError
from ..system import hardware
from .checking import cast, check, is_open
from .describing import FIXED_FOR_A_RUN, FOUND_BY_A_RUN, described_values, role_of
from .files import read_shipped, shipped_configs
from .keys import Role
from .stock_keys import NEUTRALISED, defaults, refuse_unused, translated, uses_timm
from .values import Values, assign, flatten, plain

Learn = Callable[[CfgNode], object]  # fills in the open keys from the training data

# An attribute of a config that we made, with those of its values that the user did not choose.
_NOT_CHOSEN = "_d2_orient_not_chosen"
# Two models that differ in one of these are not sizes of one model.
_IDENTITY = (
    *("MODEL.META_ARCHITECTURE", "MODEL.BACKBONE.NAME"),
    *("ORIENT.BACKBONE.NAME", "ORIENT.HEAD.NAME"),
)


def resolve(
    cfg: CfgNode,
    stored: checkpoint.Checkpoint | None = None,
    *,
    learn: Learn | None = None,
    resuming: bool = False,
    stock_classes: bool = True,
) -> CfgNode:
    """A checked, complete and frozen copy of `cfg`. Resolving that again changes nothing.

    Args:
        stored: the checkpoint or the export, by default ``MODEL.WEIGHTS``.
        learn: makes it a config for training, which takes only the network from a checkpoint.
        resuming: the checkpoint is that run's own, and supplies all that it has.
        stock_classes: whether Detectron2's own trainer or predictor may read the config too.
    """
    chosen = {name: cast(name, value) for name, value in chosen_keys(cfg).items()}
    recipe = recipe_values(cfg.ORIENT.RECIPE)
    source = cfg.MODEL.WEIGHTS
    stored = checkpoint.peek(source) if stored is None and source else stored
    described = described_values(stored) if stored else {}
    refuse_unused(chosen, recipe | described | chosen, stock_classes)
    chosen = {name: value for name, value in chosen.items() if not is_open(name, value)}
    given = {name: value for name, value in flatten(cfg).items() if is_open(name, value)}
    values = recipe | {name: cast(name, value) for name, value in given.items()}
    values["DATALOADER.NUM_WORKERS"] = hardware.default_workers()

    taken: Values = {}
    if stored and described:
        _refuse_another_model(described, recipe, chosen, source or "the checkpoint")
        everything = resuming or learn is None
        taken = {n: v for n, v in described.items() if everything or role_of(n) is Role.NETWORK}
        taken |= {name: value for name, value in stored["own_keys"].items() if name not in recipe}
        if everything and stored.get("score_threshold"):
            taken["ORIENT.TEST.BEST_THRESHOLD"] = stored["score_threshold"]
            if "ORIENT.TEST.BEST_THRESHOLD" not in chosen:
                taken["ORIENT.TEST.CLASS_THRESHOLDS"] = stored.get("class_thresholds", [])
        if resuming:
            taken |= _of_the_run(stored["trainer"]["settings"], values, chosen)
    values |= {name: cast(name, value) for name, value in taken.items()}
    values |= chosen | translated(chosen)
    if "MODEL.PIXEL_MEAN" not in taken and uses_timm(values):
        values |= {n: v for n, v in _trunk_statistics(values).items() if n not in chosen}
    check(values)

    result = cfg.clone()
    result.defrost()
    assign(result, values)
    remember_chosen(result, chosen)
    if learn:
        learn(result)
        check(flatten(result))
        # A run has now settled what its model is, whatever MODEL.WEIGHTS says.
        settled = [name for name in values if role_of(name) is not Role.RUN]
        remember_chosen(result, {*chosen_keys(result), *settled, *taken})
    result.freeze()
    return result


def chosen_keys(cfg: CfgNode) -> Values:
    """What the user has set in `cfg`, in whichever way."""
    others = vars(cfg).get(_NOT_CHOSEN) or _as_merged(cfg.ORIENT.RECIPE)
    return {
        name: value
        for name, value in flatten(cfg).items()
        if name not in others or plain(value) != plain(others[name])
    }


def remember_chosen(cfg: CfgNode, chosen: Collection[str]) -> None:
    """Make these the keys that the user has set so far, even where they equal the recipe's."""
    values = flatten(cfg)
    vars(cfg)[_NOT_CHOSEN] = {name: plain(v) for name, v in values.items() if name not in chosen}


def with_values(cfg: CfgNode, values: Values) -> CfgNode:
    """A frozen copy of `cfg` with these changes."""
    copy = cfg.clone()
    assign(copy, values)
    copy.freeze()
    return copy


def _as_merged(name: str) -> Values:
    """What ``get_cfg()`` holds once it has merged this recipe's file, if there is one."""
    return recipe_values(name) if name else defaults()


@functools.cache
def recipe_values(name: str) -> Values:
    """Every key's value in a shipped config. Do not change the result."""
    if name and name not in shipped_configs():
        raise ConfigError(f"ORIENT.RECIPE must name a shipped config, not {name!r}")
    own = read_shipped(name) if name else {key: read_shipped("Base")[key] for key in NEUTRALISED}
    return defaults() | {key: cast(key, value) for key, value in own.items()}


def nearest_recipe(described: Values) -> str:
    """The shipped config that a checkpoint was most likely trained with."""

    def likeness(name: str) -> tuple[int, int, int]:
        recipe = recipe_values(name)
        alike = [key for key, value in described.items() if _same(key, value, recipe[key])]
        network = [key for key in alike if role_of(key) is Role.NETWORK]
        return sum(key in alike for key in _IDENTITY), len(network), len(alike)

    return max(shipped_configs(), key=likeness)


def misfit_of(cfg: CfgNode, stored: checkpoint.Checkpoint | None) -> str:
    """Why the model of a resolved config cannot predict with this checkpoint, if it cannot."""
    if not (stored and (described := described_values(stored))):
        return ""
    network = [name for name in described if role_of(name) is Role.NETWORK]
    if differences := _differences(network, described, flatten(cfg)):
        return f"{cfg.MODEL.WEIGHTS} belongs to another model: {'; '.join(differences)}"
    if (classes := list(cfg.ORIENT.CLASSES)) != stored["classes"]:
        return f"{cfg.MODEL.WEIGHTS} was trained for the classes {stored['classes']}, not {classes}"
    return ""


def _same(name: str, first: Any, second: Any) -> bool:
    if name == "ORIENT.BACKBONE.NAME":  # what follows its dot says which weights it started from
        return first.partition(".")[0] == second.partition(".")[0]
    return plain(first) == plain(second)


def _differences(names: Collection[str], there: Values, here: Values) -> list[str]:
    return [
        f"{name} is {plain(there[name])} there and {plain(here[name])} here"
        for name in names
        if not _same(name, there[name], here[name])
    ]


def _refuse_another_model(described: Values, recipe: Values, chosen: Values, source: str) -> None:
    """A checkpoint may vary its own recipe's network. It never turns another recipe into that."""
    differences = _differences(_IDENTITY, described, recipe | chosen)
    if differences and recipe["ORIENT.RECIPE"] == nearest_recipe(described):
        differences = _differences(_IDENTITY, described, described | chosen)
    if differences:
        raise WeightsError(
            f"{source} belongs to another model: {'; '.join(differences)}. "
            "Use the config.yaml of the run that made it."
        )


def _of_the_run(settings: Values, values: Values, chosen: Values) -> Values:
    """What a resumed run takes from its checkpoint, besides the model's description."""
    settings = defaults() | settings
    if differences := _differences([n for n in FIXED_FOR_A_RUN if n in chosen], settings, chosen):
        raise ConfigError(f"cannot resume the last checkpoint: {'; '.join(differences)}")
    found = [name for name in FOUND_BY_A_RUN if is_open(name, values[name])]
    if "SOLVER.MAX_ITER" in chosen:
        found = [name for name in found if name != "ORIENT.SOLVER.MINUTES"]
    return {name: settings[name] for name in (*FIXED_FOR_A_RUN, *found)}


def _trunk_statistics(values: Values) -> Values:
    """The normalisation that a timm trunk was pretrained with, for 8-bit RGB."""
    import timm  # takes over a second, which a command without a model should not pay

    try:
        known = timm.models.get_pretrained_cfg(values["ORIENT.BACKBONE.NAME"])
    except RuntimeError:  # an unknown tag, which building the trunk reports
        return {}
    if known is None or (len(known.mean), len(values["MODEL.PIXEL_MEAN"])) != (3, 3):
        return {}
    pairs = ("MODEL.PIXEL_MEAN", known.mean), ("MODEL.PIXEL_STD", known.std)
    return {name: [round(255 * float(value), 6) for value in shares] for name, shares in pairs}
