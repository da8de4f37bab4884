"""Holding a config's values to their types and ranges, and to each other."""

from typing import Any

from ..errors import ConfigError
from .ranges import MOST_SCALE
from .stock_keys import defaults, key_of
from .values import Values, cast_like, plain


def cast(name: str, value: Any) -> Any:
    """`value` in the type of its key. A user's own key takes any."""
    if name not in defaults():
        return value
    key = key_of(name)
    return cast_like((key.item,) if key and key.item is not None else defaults()[name], value, name)


def is_open(name: str, value: Any) -> bool:
    """Whether this value leaves the choice to a checkpoint or to the data."""
    key = key_of(name)
    return key is not None and key.open is not None and plain(value) == plain(key.open)


def check(values: Values) -> None:
    """Refuse a value that is out of its range, or values that cannot work together."""
    for name, value in values.items():
        if (key := key_of(name)) and not (is_open(name, value) or key.range.holds(value)):
            learned = "" if key.open is None else f", or {key.open}"
            raise ConfigError(f"{name} must be {key.range.wording}{learned}, not {value!r}")
    bands = len(values["MODEL.PIXEL_MEAN"])
    if bands != len(values["MODEL.PIXEL_STD"]):
        raise ConfigError("MODEL.PIXEL_MEAN and MODEL.PIXEL_STD need one value each for every band")
    if bands == 3 and values["INPUT.FORMAT"] != "RGB":
        raise ConfigError(f"INPUT.FORMAT must be RGB, not {values['INPUT.FORMAT']!r}")
    size, overlap = values["ORIENT.WINDOW.SIZE"], values["ORIENT.WINDOW.OVERLAP"]
    if 0 < size * 0.8 < overlap:  # each pixel is then seen 25 times
        raise ConfigError(
            "ORIENT.WINDOW.OVERLAP must be at most 80% of ORIENT.WINDOW.SIZE, "
            f"not {overlap} of {size}"
        )
    zoom = max(values["ORIENT.TEST.SCALES"]) * max(values["ORIENT.TEST.AUG_SCALES"])
    if (values["ORIENT.INPUT.SCALE"] or 1) * zoom > MOST_SCALE:
        raise ConfigError(
            "ORIENT.INPUT.SCALE, ORIENT.TEST.SCALES and ORIENT.TEST.AUG_SCALES may together "
            f"enlarge an image at most {MOST_SCALE} times"
        )
    for name in "MODEL.ROI_HEADS.NUM_CLASSES", "MODEL.RETINANET.NUM_CLASSES":
        classes = values["ORIENT.CLASSES"]
        if classes and values[name] not in (0, len(classes)):
            raise ConfigError(
                f"{name} is {values[name]}, but the classes are {list(classes)}: leave it out, "
                "or name them in ORIENT.CLASSES"
            )
