"""Making a config from a YAML file, a user's overrides and a checkpoint."""

import difflib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import yaml
from detectron2.config import CfgNode, get_cfg

from . import checkpoint, hardware
from .errors import ConfigError

# As MODEL.WEIGHTS: tensors will be loaded, so nothing is downloaded, but they need not all fit.
LOADED_BY_CALLER = "<loaded by the caller>"

_FROM_WEIGHTS = ("ORIENT.CLASSES", "ORIENT.WINDOW.", "ORIENT.INPUT.", "MODEL.PIXEL_")

_Rule = tuple[str, Callable[[Any], bool]]


def _one_of(*choices: str) -> _Rule:
    return " or ".join(choices), lambda value: value in choices


_SHARE: _Rule = ("between 0 and 1", lambda value: 0 <= value <= 1)
_POSITIVE: _Rule = ("positive", lambda value: value > 0)
_NOT_NEGATIVE: _Rule = ("0 or more", lambda value: value >= 0)
_FACTORS: _Rule = ("positive numbers", lambda values: len(values) > 0 and min(values) > 0)
_RULES: dict[str, _Rule] = {
    "INPUT.FORMAT": _one_of("RGB"),
    "SOLVER.IMS_PER_BATCH": _POSITIVE,
    "SOLVER.MAX_ITER": _POSITIVE,
    "ORIENT.PRECISION": _one_of("auto", "bf16", "float32"),
    "ORIENT.DATA.HOLD_OUT": ("between 0 and 0.5", lambda value: 0 <= value <= 0.5),
    "ORIENT.INPUT.SCALE": _NOT_NEGATIVE,
    "ORIENT.INPUT.LONGER_SIDE": _NOT_NEGATIVE,
    "ORIENT.MATCHER.ALPHA": _POSITIVE,
    "ORIENT.MATCHER.IOU_THRESHOLDS": (
        "two rising numbers",
        lambda pair: len(pair) == 2 and 0 < pair[0] <= pair[1] <= 1,
    ),
    "ORIENT.LOSS.BETA": _POSITIVE,
    "ORIENT.WINDOW.OVERLAP": _NOT_NEGATIVE,
    "ORIENT.AUGMENT.CROP": ("64 or more", lambda value: value >= 64),
    "ORIENT.AUGMENT.SCALES": _FACTORS,
    "ORIENT.AUGMENT.JITTER": (
        "two positive numbers",
        lambda pair: len(pair) == 2 and min(pair) > 0,
    ),
    "ORIENT.AUGMENT.MIN_VISIBLE": _SHARE,
    "ORIENT.SOLVER.OPTIMIZER": _one_of("adamw", "muon", "sgd"),
    "ORIENT.SOLVER.DECAY": _one_of("cosine", "exponential", "steps"),
    "ORIENT.SOLVER.MINUTES": _NOT_NEGATIVE,
    "ORIENT.SOLVER.WARMUP": _SHARE,
    "ORIENT.SOLVER.AVERAGE": _SHARE,
    "ORIENT.SOLVER.CLIP_NORM": _POSITIVE,
    "ORIENT.TEST.SCALES": _FACTORS,
    "ORIENT.TEST.SCORE_THRESHOLD": _SHARE,
    "ORIENT.TEST.NMS_THRESHOLD": _SHARE,
    "ORIENT.TEST.CANDIDATES": _POSITIVE,
    "ORIENT.TEST.DETECTIONS_PER_WINDOW": _POSITIVE,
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
    return completed(build_config(settings | overrides))


def build_config(settings: dict[str, Any]) -> CfgNode:
    """The defaults for this machine, overlaid with dotted keys and their values."""
    cfg = get_cfg()
    cfg.DATALOADER.NUM_WORKERS = hardware.default_workers()
    known = checkpoint.flatten(cfg)
    for key, value in settings.items():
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
        orient.INPUT.SCALE = orient.INPUT.SCALE or contents["config"]["ORIENT.INPUT.SCALE"]
        checkpoint.verify(contents, cfg, cfg.MODEL.WEIGHTS)
    _validate(cfg)
    return cfg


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
    return inherited | checkpoint.flatten(loaded)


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
            items = [_like(default[0], item, key) if default else str(item) for item in items]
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
    if cfg.ORIENT.WINDOW.OVERLAP >= cfg.ORIENT.WINDOW.SIZE:
        raise ConfigError("ORIENT.WINDOW.OVERLAP must be less than ORIENT.WINDOW.SIZE")
