"""What becomes of Detectron2's own keys: each is honoured, translated to ours, or refused."""

import functools
import re
from collections.abc import Callable, Collection
from typing import Any

from detectron2.config import get_cfg

from ..errors import ConfigError
from .keys import KEYS, Key, Role
from .ranges import (
    ANY,
    NOT_NEGATIVE,
    POSITIVE,
    SHARE,
    Range,
    at_least,
    each,
    either,
    one_of,
)
from .values import Values, flatten, plain

_NETWORK, _MODEL = Key(None, role=Role.NETWORK), Key(None, role=Role.MODEL)
_OPTIONAL = Range(
    "0 or more", lambda value: value is None or (type(value) in (int, float) and value >= 0)
)


def _within(allowed: Range = ANY, left_open: Any = None) -> Key:
    return Key(None, allowed, open=left_open)


# These keep their meaning. A name that ends in a dot stands for all keys under it.
_HONOURED = {
    **dict.fromkeys(("VERSION", "OUTPUT_DIR", "CUDNN_BENCHMARK", "GLOBAL."), _within()),
    **dict.fromkeys(
        ("MODEL.WEIGHTS", "MODEL.DEVICE", "DATASETS.TRAIN", "DATASETS.TEST"), _within()
    ),
    **dict.fromkeys(("INPUT.MIN_SIZE_TEST", "INPUT.MAX_SIZE_TEST", "DATALOADER."), _within()),
    **dict.fromkeys(("SOLVER.", "TEST.PRECISE_BN.", "TEST.EXPECTED_RESULTS"), _within()),
    **dict.fromkeys(("MODEL.META_ARCHITECTURE", "MODEL.BACKBONE.NAME"), _NETWORK),
    **dict.fromkeys(("MODEL.FPN.", "MODEL.RESNETS."), _NETWORK),
    **dict.fromkeys(("MODEL.PIXEL_MEAN", "INPUT.FORMAT"), _MODEL),
    **dict.fromkeys(("TEST.AUG.ENABLED", "TEST.AUG.FLIP"), _MODEL),
    "SEED": _within(left_open=-1),
    "MODEL.PIXEL_STD": Key(None, each(POSITIVE), Role.MODEL),
    "MODEL.FPN.OUT_CHANNELS": Key(None, POSITIVE, Role.NETWORK),
    "MODEL.BACKBONE.FREEZE_AT": _within(NOT_NEGATIVE),
    "INPUT.RANDOM_FLIP": _within(one_of("horizontal", "none")),
    "DATALOADER.NUM_WORKERS": _within(NOT_NEGATIVE),
    "SOLVER.IMS_PER_BATCH": _within(POSITIVE),
    "SOLVER.MAX_ITER": _within(POSITIVE, left_open=0),
    "SOLVER.BASE_LR": _within(POSITIVE),
    "SOLVER.BASE_LR_END": _within(NOT_NEGATIVE),
    "SOLVER.MOMENTUM": _within(Range("from 0 to under 1", lambda value: 0 <= value < 1)),
    "SOLVER.WEIGHT_DECAY": _within(NOT_NEGATIVE),
    "SOLVER.WEIGHT_DECAY_NORM": _within(NOT_NEGATIVE),
    "SOLVER.WEIGHT_DECAY_BIAS": _within(_OPTIONAL),
    "SOLVER.BIAS_LR_FACTOR": _within(NOT_NEGATIVE),
    "SOLVER.GAMMA": _within(POSITIVE),
    "SOLVER.STEPS": _within(each(NOT_NEGATIVE, optional=True)),
    "SOLVER.WARMUP_ITERS": _within(at_least(-1)),
    "SOLVER.WARMUP_FACTOR": _within(SHARE),
    "SOLVER.WARMUP_METHOD": _within(one_of("linear", "constant")),
    "SOLVER.CHECKPOINT_PERIOD": _within(NOT_NEGATIVE),
    "SOLVER.CLIP_GRADIENTS.CLIP_TYPE": _within(one_of("value", "norm", "full_model")),
    "SOLVER.CLIP_GRADIENTS.CLIP_VALUE": _within(POSITIVE),
    "TEST.EVAL_PERIOD": _within(NOT_NEGATIVE),
    "TEST.DETECTIONS_PER_IMAGE": _within(NOT_NEGATIVE),
    "MODEL.RETINANET.TOPK_CANDIDATES_TEST": _within(NOT_NEGATIVE),
    **{
        f"MODEL.{node}.{name}": _within(allowed)
        for node in ("ROI_HEADS", "RETINANET")
        for name, allowed in {
            "SCORE_THRESH_TEST": SHARE,
            "NMS_THRESH_TEST": either(SHARE, one_of(-1)),
            "NUM_CLASSES": NOT_NEGATIVE,
        }.items()
    },
}

# Detectron2's defaults for these would take effect, so Base.yaml gives each a value that has none.
NEUTRALISED = (
    *("SOLVER.STEPS", "SOLVER.WARMUP_ITERS", "TEST.DETECTIONS_PER_IMAGE"),
    *(name for name in _HONOURED if name.startswith(("MODEL.ROI_HEADS.", "MODEL.RETINANET."))),
)

# Each gives one of our keys its value.
_TRANSLATED: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "MODEL.ROI_HEADS.NMS_THRESH_TEST": ("ORIENT.TEST.NMS_THRESHOLD", float),
    "MODEL.RETINANET.NMS_THRESH_TEST": ("ORIENT.TEST.NMS_THRESHOLD", float),
    "MODEL.RETINANET.TOPK_CANDIDATES_TEST": ("ORIENT.TEST.CANDIDATES", int),
    "INPUT.RANDOM_FLIP": ("ORIENT.AUGMENT.FLIP", lambda value: value != "none"),
    "SOLVER.AMP.ENABLED": ("ORIENT.PRECISION", lambda value: "auto" if value else "float32"),
}

# What does the job of a refused key. The first pattern that matches its start counts.
_ADVICE = {
    r"INPUT\.(MIN|MAX)_SIZE_TRAIN": "ORIENT.AUGMENT.SCALES or ORIENT.INPUT.LONGER_SIDE",
    r"INPUT\.(MIN|MAX)_SIZE_TEST": "ORIENT.INPUT.LONGER_SIDE or ORIENT.INPUT.SCALE",
    r"INPUT\.CROP": "ORIENT.AUGMENT.CROP",
    r"TEST\.AUG": "ORIENT.TEST.AUG_SCALES",
    r"TEST\.PRECISE_BN": "ORIENT.SOLVER.AVERAGE",
    r"DATALOADER\.FILTER": "ORIENT.AUGMENT.ON_OBJECT",
    r"DATALOADER\.(SAMPLER|REPEAT)": "ORIENT.AUGMENT.BALANCE",
    r"SOLVER\.REFERENCE": "SOLVER.IMS_PER_BATCH",
    r"SOLVER\.": "ORIENT.SOLVER.DECAY",
    r"FLOAT32": "ORIENT.PRECISION",
    r"MODEL\.RESNETS": "ORIENT.BACKBONE.NAME, or one of Detectron2's as MODEL.BACKBONE.NAME",
    r"MODEL\..*(IOU_|POSITIVE_FRACTION|BATCH_SIZE)": "ORIENT.MATCHER",
    r"MODEL\..*LOSS": "ORIENT.LOSS",
    r"MODEL\.(ANCHOR|RETINANET|ROI_(BOX_)?HEAD|RPN)": "ORIENT.HEAD",
}

# DefaultTrainer or DefaultPredictor reads these, and our own trainer and commands do not.
_FOR_STOCK_CLASSES = re.compile(
    r"INPUT\.(MIN|MAX)_SIZE_TEST|TEST\.(PRECISE_BN|EXPECTED)"
    r"|SOLVER\.(REFERENCE_WORLD_SIZE|RESCALE_INTERVAL|NUM_DECAYS)"
)


@functools.cache
def defaults() -> Values:
    """Of Detectron2's keys and ours. Do not change the result."""
    return flatten(get_cfg())


@functools.cache
def key_of(name: str) -> Key | None:
    """What is known of one of our keys, or of one of Detectron2's that is honoured."""
    nodes = (name[: dot.end()] for dot in re.finditer(r"\.", name))
    general = next((_HONOURED[node] for node in nodes if node in _HONOURED), None)
    return KEYS.get(name) or _HONOURED.get(name) or (general if name in defaults() else None)


def uses_timm(values: Values) -> bool:
    """Whether the backbone is built on ``ORIENT.BACKBONE``."""
    name = values["MODEL.BACKBONE.NAME"]
    name = values["ORIENT.NECK.PYRAMID"] if name == "build_sccm_backbone" else name
    return (
        re.fullmatch(r"build_(timm.*|(compact_)?surround|vit_pyramid)_backbone", name) is not None
    )


def translated(chosen: Values) -> Values:
    """Our keys, as those of Detectron2's that a user has `chosen` set them."""
    ours: Values = {}
    for name, (target, convert) in _TRANSLATED.items():
        if name in chosen and chosen[name] != -1:
            value = convert(chosen[name])
            if (chosen | ours).get(target, value) != value:
                raise ConfigError(f"{name} and {target} disagree: set only one of them")
            ours[target] = value
    return ours


def refuse(name: str) -> None:
    """Raise the error for a key that would have no effect."""
    advice = next((text for start, text in _ADVICE.items() if re.match(start, name)), None)
    raise ConfigError(
        f"{name} has no effect on d2_orient's detectors: "
        + (f"use {advice}" if advice else "leave it out")
    )


def refuse_unused(chosen: Collection[str], values: Values, stock_classes: bool) -> None:
    """Refuse keys that nothing will read. With `stock_classes`, Detectron2's own may read some."""
    for name in (name for name in chosen if name in defaults()):
        changed = plain(values[name]) != plain(defaults()[name])
        if (
            key_of(name) is None
            or (name.startswith("MODEL.RESNETS.") and changed and uses_timm(values))
            or (not stock_classes and _FOR_STOCK_CLASSES.match(name) and values[name])
        ):
            refuse(name)
