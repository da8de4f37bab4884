"""Registries for the parts of a detector that Detectron2 has none for."""

from typing import Any

from detectron2.utils.registry import Registry

from ..errors import ConfigError

HEAD_REGISTRY = Registry("HEAD")  # called with (cfg, input_shape)
MATCHER_REGISTRY = Registry("MATCHER")  # called with (cfg)
LOSS_REGISTRY = Registry("LOSS")  # called with (cfg)


def lookup(registry: Registry, name: str, key: str) -> Any:
    """The entry that the config's `key` names."""
    if name not in registry:
        known = ", ".join(sorted(entry for entry, _ in registry))
        raise ConfigError(f"{key} is {name!r}, which is not registered. Known: {known}")
    return registry.get(name)
