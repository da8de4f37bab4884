"""Our config keys, and the one rule that gives each its value."""

from .describing import describe, run_settings
from .files import shipped_configs
from .keys import add_config
from .loading import load_config, parse_overrides, recipe_of, user_config
from .resolving import chosen_keys, misfit_of, recipe_values, resolve, with_values
from .stock_keys import refuse
from .values import flatten

__all__ = [
    "add_config",
    "chosen_keys",
    "describe",
    "flatten",
    "load_config",
    "misfit_of",
    "parse_overrides",
    "recipe_of",
    "recipe_values",
    "refuse",
    "resolve",
    "run_settings",
    "shipped_configs",
    "user_config",
    "with_values",
]
