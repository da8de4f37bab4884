"""Bringing what earlier versions and Detectron2 have saved into today's format."""

from typing import Any

FORMAT_VERSION = 2
DESCRIPTION = "d2_orient"  # the entry that our models add to a state dict's own metadata

Checkpoint = dict[str, Any]


def migrated(contents: dict[str, Any]) -> Checkpoint:
    """`contents` in today's format. Tensors that nothing describes get an empty ``config``."""
    if "format_version" not in contents:
        return _from_detectron2(contents)
    if contents["format_version"] == 1:
        contents = _from_format_1(contents)
    return contents


def _from_detectron2(contents: dict[str, Any]) -> Checkpoint:
    """Its checkpointer saves a state dict whole, with the description that our models put there."""
    tensors = contents["model"]
    description = getattr(tensors, "_metadata", {}).get("", {}).get(DESCRIPTION, {})
    return {
        "format_version": FORMAT_VERSION,
        "model": {name.removeprefix("module."): tensor for name, tensor in tensors.items()},
        "config": {},
        "classes": [],
        "author": contents.get("__author__"),
        **description,
    }


def _from_format_1(contents: dict[str, Any]) -> Checkpoint:
    """It stored the whole config, with some keys left open, and a list of optimisers."""
    config = dict(contents["config"])
    for name, meant in {"SCALE": 1.0, "DTYPE": "uint8", "RESOLUTION": -1.0}.items():
        config[f"ORIENT.INPUT.{name}"] = config.get(f"ORIENT.INPUT.{name}") or meant
    contents = contents | {"format_version": 2, "config": config, "own_keys": {}}
    if "trainer" in contents:
        state = dict(contents["trainer"])
        state |= {"settings": config, "optimizer": _joined(state.pop("optimizers"))}
        contents["trainer"] = state
    return contents


def _joined(optimizers: list[dict[str, Any]]) -> dict[str, Any]:
    """The states of several optimisers as that of one, which numbers all their parameters."""
    state: dict[int, Any] = {}
    groups: list[dict[str, Any]] = []
    for optimizer in optimizers:
        first = sum(len(group["params"]) for group in groups)
        state |= {first + index: own for index, own in optimizer["state"].items()}
        for group in optimizer["param_groups"]:
            groups.append(group | {"params": [first + index for index in group["params"]]})
    return {"state": state, "param_groups": groups}
