"""Making a config from a YAML file, a user's overrides and a checkpoint."""

import difflib
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import yaml
from detectron2.config import CfgNode, get_cfg

from . import checkpoint, hardware
from .errors import ConfigError

# As MODEL.WEIGHTS: tensors will be loaded, so nothing is downloaded, but they need not all fit.
LOADED_BY_CALLER = "<loaded by the caller>"

MOST_LEVELS = 10

_FROM_WEIGHTS = ("ORIENT.CLASSES", "ORIENT.WINDOW.", "ORIENT.INPUT.")
_EMPTY_LISTS = {"ORIENT.CLASSES": "", "ORIENT.INPUT.BANDS": 0, "ORIENT.INPUT.VALUE_RANGE": 0.0}

_Rule = tuple[str, Callable[[Any], bool]]


def _one_of(*choices: str) -> _Rule:
    return " or ".join(choices), lambda value: value in choices


def _rises(pair: Sequence[float]) -> bool:
    return len(pair) == 2 and -math.inf < pair[0] < pair[1] < math.inf


_SHARE: _Rule = ("between 0 and 1", lambda value: 0 <= value <= 1)
_POSITIVE: _Rule = ("positive", lambda value: value > 0)
_NOT_NEGATIVE: _Rule = ("0 or more", lambda value: value >= 0)
_LEAST_SCALE, _MOST_SCALE = 0.005, 10
_SCALES = f"from {_LEAST_SCALE} to {_MOST_SCALE}"


def _are_scales(values: Sequence[float]) -> bool:
    return len(values) > 0 and all(_LEAST_SCALE <= value <= _MOST_SCALE for value in values)


def _side_from(least: int) -> _Rule:
    return f"from {least} to 32768, or 0", lambda value: least <= value <= 32768 or value == 0


_FACTORS: _Rule = (f"numbers {_SCALES}", _are_scales)
_RULES: dict[str, _Rule] = {
    "SOLVER.IMS_PER_BATCH": _POSITIVE,
    "SOLVER.MAX_ITER": _NOT_NEGATIVE,
    "ORIENT.PRECISION": _one_of("auto", "bf16", "float32"),
    "ORIENT.DATA.HOLD_OUT": ("between 0 and 0.5", lambda value: 0 <= value <= 0.5),
    "ORIENT.DATA.LEVEL": ("1, 2 or 3", lambda value: value in (1, 2, 3)),
    "ORIENT.INPUT.SCALE": (f"{_SCALES}, or 0", lambda value: value == 0 or _are_scales([value])),
    "ORIENT.INPUT.LEVELS": (f"from 0 to {MOST_LEVELS}", lambda value: 0 <= value <= MOST_LEVELS),
    "ORIENT.INPUT.HANDOVER": ("16 or more, or 0", lambda value: value >= 16 or value == 0),
    "ORIENT.INPUT.BANDS": ("numbers from 1", lambda values: min(values, default=1) > 0),
    "ORIENT.INPUT.RANGE": ("two rising numbers", _rises),
    "ORIENT.INPUT.VALUE_RANGE": ("two rising numbers", lambda pair: not pair or _rises(pair)),
    "ORIENT.INPUT.LONGER_SIDE": _side_from(32),
    "ORIENT.NECK.CONTEXT": _NOT_NEGATIVE,
    "ORIENT.MATCHER.ALPHA": _POSITIVE,
    "ORIENT.MATCHER.IOU_THRESHOLDS": (
        "two rising numbers",
        lambda pair: len(pair) == 2 and 0 < pair[0] <= pair[1] <= 1,
    ),
    "ORIENT.LOSS.BETA": _POSITIVE,
    "ORIENT.WINDOW.SIZE": _side_from(32),
    "ORIENT.WINDOW.OVERLAP": ("0 or more, or -1", lambda value: value >= -1),
    "ORIENT.AUGMENT.CROP": _side_from(64),
    "ORIENT.AUGMENT.LEAST_CROP": ("64 or more", lambda value: value >= 64),
    "ORIENT.AUGMENT.SCALES": _FACTORS,
    "ORIENT.AUGMENT.JITTER": (
        f"two numbers {_SCALES}",
        lambda pair: len(pair) == 2 and _are_scales(pair),
    ),
    "ORIENT.AUGMENT.PLAIN": _SHARE,
    "ORIENT.AUGMENT.MINED": _SHARE,
    "ORIENT.AUGMENT.MIN_VISIBLE": _SHARE,
    "ORIENT.SOLVER.OPTIMIZER": _one_of("adamw", "muon", "sgd"),
    "ORIENT.SOLVER.DECAY": _one_of("cosine", "exponential", "steps"),
    "ORIENT.SOLVER.MINUTES": _NOT_NEGATIVE,
    "ORIENT.SOLVER.ACCUMULATE": _POSITIVE,
    "ORIENT.SOLVER.KEEP_CHECKPOINTS": ("2 or more", lambda value: value >= 2),
    "ORIENT.DATA.UNREADABLE": _SHARE,
    "ORIENT.SOLVER.WARMUP": _SHARE,
    "ORIENT.SOLVER.AVERAGE": _SHARE,
    "ORIENT.SOLVER.CLIP_NORM": _POSITIVE,
    "ORIENT.TEST.SCALES": _FACTORS,
    "ORIENT.TEST.AUG_SCALES": _FACTORS,
    "ORIENT.TEST.SCORE_THRESHOLD": _SHARE,
    "ORIENT.TEST.NMS_THRESHOLD": _SHARE,
    "ORIENT.TEST.CANDIDATES": _NOT_NEGATIVE,
    "ORIENT.TEST.DETECTIONS_PER_WINDOW": _NOT_NEGATIVE,
    "ORIENT.TEST.MASKED_BRANCHES": ("letters from abcd", lambda value: set(value) <= set("abcd")),
}


def load_config(
    config: str | Path | None = None, weights: str | Path | None = None, opts: Sequence[Any] = ()
) -> CfgNode:
    """A config that is ready for ``DefaultPredictor`` or, without weights, for `Trainer`.

    Args:
        config: a YAML file or the name of a shipped one. Left out, the checkpoint's own is used.
        weights: a checkpoint, which supplies the classes, normalisation, window and scale.
        opts: KEY, VALUE, KEY, VALUE, ... These win over both.
    """
    settings = {} if config is None else read_config_file(config)
    overrides = parse_overrides(opts)
    if weights is not None:
        overrides["MODEL.WEIGHTS"] = str(weights)
    if path := (settings | overrides).get("MODEL.WEIGHTS"):
        stored = checkpoint.read(path, lazily=True)["config"]
        settings |= {
            k: v for k, v in stored.items() if config is None or k.startswith(_FROM_WEIGHTS)
        }
    elif config is None:
        raise ConfigError("give a config file, weights, or both")
    return completed(build_config(overlaid(settings, overrides)))


def overlaid(settings: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Dotted keys with `changes` made. A new batch size takes the rate and the steps with it.

    The rate follows it in proportion for SGD and by its root otherwise, unless `changes` set it.
    """
    batch, rate, steps = "SOLVER.IMS_PER_BATCH", "SOLVER.BASE_LR", "SOLVER.MAX_ITER"
    merged = settings | changes
    if batch in settings and batch in changes:
        old, new = (_like(1, source[batch], batch) for source in (settings, changes))
        if min(old, new) > 0 and old != new:
            power = 1 if merged.get("ORIENT.SOLVER.OPTIMIZER") == "sgd" else 0.5
            if rate in settings and rate not in changes:
                merged[rate] = _like(1.0, settings[rate], rate) * (new / old) ** power
            if steps in settings and steps not in changes:
                merged[steps] = math.ceil(_like(1, settings[steps], steps) * old / new)
    return merged


def build_config(settings: dict[str, Any]) -> CfgNode:
    """The defaults for this machine, overlaid with dotted keys and their values."""
    cfg = get_cfg()
    cfg.DATALOADER.NUM_WORKERS = hardware.default_workers()
    known = checkpoint.flatten(cfg)
    for key, value in settings.items():
        if cfg.key_is_deprecated(key):
            continue
        if key not in known:
            close = difflib.get_close_matches(key.upper(), known, 1)
            raise ConfigError(
                f"unknown config key {key}" + "".join(f"; did you mean {c}?" for c in close)
            )
        *parents, leaf = key.split(".")
        node = cfg
        for parent in parents:
            node = node[parent]
        node[leaf] = _like(known[key], value, key)
    _validate(cfg)
    return cfg


def completed(cfg: CfgNode) -> CfgNode:
    """A checked copy of `cfg` in which what it leaves to ``MODEL.WEIGHTS`` is filled in."""
    cfg = cfg.clone()
    cfg.defrost()
    orient = cfg.ORIENT
    orient.CLASSES = _like((), orient.CLASSES, "ORIENT.CLASSES")
    if cfg.MODEL.WEIGHTS not in ("", LOADED_BY_CALLER):
        contents = checkpoint.read(cfg.MODEL.WEIGHTS, lazily=True)
        orient.CLASSES = orient.CLASSES or tuple(contents["classes"])
        adopt_input(cfg, contents)
        adopt_sizes(cfg, contents)
        checkpoint.verify(contents, cfg, cfg.MODEL.WEIGHTS)
    _validate(cfg)
    return cfg


def normalise_by(cfg: CfgNode, mean: list[float], std: list[float]) -> None:
    """Set the model's bands. ``DefaultPredictor`` reverses them only for ``INPUT.FORMAT`` RGB."""
    cfg.MODEL.PIXEL_MEAN, cfg.MODEL.PIXEL_STD = mean, std
    if len(mean) != 3:
        cfg.INPUT.FORMAT = "BGR"


def adopt_input(cfg: CfgNode, contents: checkpoint.Checkpoint) -> None:
    """Give `cfg` a checkpoint's normalisation, and what it leaves open of its input and window."""
    keys, defaults = cfg.ORIENT.INPUT, get_cfg().ORIENT.INPUT
    normalise_by(cfg, contents["pixel_mean"], contents["pixel_std"])
    keys.LEVELS = keys.LEVELS or contents["config"].get("ORIENT.INPUT.LEVELS", 1)
    keys.HANDOVER = keys.HANDOVER or defaults.HANDOVER
    for key in "SCALE", "HANDOVER", "RESOLUTION", "BANDS", "DTYPE", "RANGE":
        if keys[key] == defaults[key]:
            stored = contents["config"].get(f"ORIENT.INPUT.{key}", defaults[key])
            keys[key] = _like(defaults[key], stored, f"ORIENT.INPUT.{key}")
    for key, left_open in ("SIZE", 0), ("OVERLAP", -1):
        if cfg.ORIENT.WINDOW[key] == left_open:
            cfg.ORIENT.WINDOW[key] = contents["config"].get(f"ORIENT.WINDOW.{key}", left_open)


def adopt_sizes(cfg: CfgNode, contents: checkpoint.Checkpoint) -> None:
    """Give `cfg` what the tensors of a checkpoint with its head dictate: stages, widths, coding."""
    stored = contents["config"]
    if stored.get("ORIENT.HEAD.NAME") == cfg.ORIENT.HEAD.NAME:
        for node, key in ("BACKBONE", "STRIDES"), ("NECK", "CHANNELS"), ("HEAD", "CHANNELS"):
            name = f"ORIENT.{node}.{key}"
            cfg.ORIENT[node][key] = _like(cfg.ORIENT[node][key], stored[name], name)
        defaults = get_cfg().ORIENT
        for node, key in ("HEAD", "CENTRED"), ("HEAD", "REFINE"), ("NECK", "CONTEXT"):
            cfg.ORIENT[node][key] = stored.get(f"ORIENT.{node}.{key}", defaults[node][key])


def _shipped_folder() -> Path:
    """Inside the package when it is installed from a wheel, and beside it in a checkout."""
    package = Path(__file__).parent
    return next(f for f in (package / "configs", package.parent / "configs") if f.is_dir())


def shipped_configs() -> dict[str, Path]:
    """The configs that come with the package, by name."""
    files = sorted(_shipped_folder().glob("*.yaml"))
    return {path.stem: path for path in files if not path.name.startswith("Base")}


def read_config_file(config: str | Path, _children: tuple[Path, ...] = ()) -> dict[str, Any]:
    """The dotted keys of a YAML file and of its ``_BASE_`` files. Never runs code from them."""
    beside = _children[-1].parent if _children else Path()
    choices = [beside / Path(config).expanduser()]
    if Path(config).parent == Path():
        choices.append(_shipped_folder() / f"{str(config).removesuffix('.yaml')}.yaml")
    path = next(
        (p.resolve() for p in choices if p.is_file() and p.resolve() not in _children), None
    )
    if path is None:
        raise ConfigError(
            f"{choices[0]}: no such config file. Shipped ones: {', '.join(shipped_configs())}"
        )
    try:
        loaded = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise ConfigError(f"{path} is not plain YAML: {error}") from error
    if not isinstance(loaded, dict):
        raise ConfigError(f"{path} holds no config keys")
    base = loaded.pop("_BASE_", None)
    inherited = {} if base is None else read_config_file(str(base), (*_children, path))
    return overlaid(inherited, checkpoint.flatten(loaded))


def parse_overrides(opts: Sequence[Any]) -> dict[str, Any]:
    """KEY, VALUE, KEY, VALUE, ... as a dict."""
    if len(opts) % 2:
        raise ConfigError(f"overrides come as KEY VALUE pairs, but got {' '.join(map(str, opts))}")
    return dict(zip(opts[::2], opts[1::2], strict=True))


def _like(default: Any, value: Any, key: str) -> Any:
    """`value` in the type of its default. Unlike yacs, this takes 1 for 1.0, "a" for ("a",)."""
    if isinstance(default, str) and isinstance(value, str | Path):
        return str(value)
    if isinstance(value, str):
        value = {"true": True, "false": False}.get(value.lower(), CfgNode._decode_cfg_value(value))
    if isinstance(default, tuple | list):
        items = value if isinstance(value, tuple | list) else [value]
        if key.startswith("ORIENT."):
            kind = default[0] if default else _EMPTY_LISTS[key]
            items = [
                str(item) if isinstance(kind, str) else _like(kind, item, key) for item in items
            ]
        return type(default)(items)
    if isinstance(default, float) and type(value) is int:
        return float(value)
    if default is not None and type(value) is not type(default):
        raise ConfigError(f"{key} takes a value like {default!r}, not {value!r}")
    return value


def _validate(cfg: CfgNode) -> None:
    values = checkpoint.flatten(cfg)
    for key, (wanted, holds) in _RULES.items():
        if not holds(values[key]):
            raise ConfigError(f"{key} must be {wanted}, not {values[key]!r}")
    if len(cfg.MODEL.PIXEL_MEAN) == 3 and cfg.INPUT.FORMAT != "RGB":
        raise ConfigError(f"INPUT.FORMAT must be RGB, not {cfg.INPUT.FORMAT!r}")
    keys = cfg.ORIENT
    if 0 < keys.WINDOW.SIZE * 0.8 < keys.WINDOW.OVERLAP:  # each pixel is then seen 25 times
        raise ConfigError(
            f"ORIENT.WINDOW.OVERLAP must be at most 80% of ORIENT.WINDOW.SIZE, "
            f"not {keys.WINDOW.OVERLAP} of {keys.WINDOW.SIZE}"
        )
    if (keys.INPUT.SCALE or 1) * max(keys.TEST.SCALES) * max(keys.TEST.AUG_SCALES) > _MOST_SCALE:
        raise ConfigError(
            "ORIENT.INPUT.SCALE, ORIENT.TEST.SCALES and ORIENT.TEST.AUG_SCALES may together "
            f"enlarge an image at most {_MOST_SCALE} times"
        )
