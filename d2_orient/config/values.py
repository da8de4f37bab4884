"""Configs as dotted keys, and values as people type them."""

from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from ..errors import ConfigError

Values = dict[str, Any]  # by dotted key


def flatten(node: dict[str, Any], prefix: str = "") -> Values:
    """Nested keys as dotted ones."""
    flat = {}
    for key, value in node.items():
        name = f"{prefix}{key}"
        flat.update(flatten(value, f"{name}.") if isinstance(value, dict) else {name: value})
    return flat


def assign(cfg: CfgNode, values: Values) -> None:
    """Put `values` into `cfg`, adding the nodes and keys that it lacks."""
    for key, value in values.items():
        *parents, leaf = key.split(".")
        node = cfg
        for parent in parents:
            if parent not in node:
                node[parent] = CfgNode()
            node = node[parent]
        node[leaf] = value


def plain(value: Any) -> Any:
    """Tuples as lists, so that values compare and are stored alike however they were written."""
    return [plain(item) for item in value] if isinstance(value, tuple | list) else value


def cast_like(example: Any, value: Any, key: str) -> Any:
    """`value` in the type of `example`. Unlike yacs, this takes 1 for 1.0, and "a" for ("a",)."""
    if isinstance(example, str) and isinstance(value, str | Path):
        return str(value)
    if isinstance(value, str):
        value = {"true": True, "false": False}.get(value.lower(), CfgNode._decode_cfg_value(value))
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        value = value.tolist()
    if isinstance(example, tuple | list):
        items = value if isinstance(value, tuple | list) else [value]
        if example and isinstance(example[0], str):
            items = list(map(str, items))
        elif example and isinstance(example[0], int | float):
            items = [cast_like(example[0], item, key) for item in items]
        return type(example)(items)
    if isinstance(example, float) and type(value) is int:
        return float(value)
    if isinstance(example, float) and isinstance(value, float):
        return value
    if example is not None and type(value) is not type(example):
        raise ConfigError(f"{key} takes a value like {example!r}, not {value!r}")
    return value
