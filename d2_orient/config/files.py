"""Reading YAML files, and the shipped ones that others build on."""

import functools
from pathlib import Path

import yaml

from ..errors import ConfigError
from .values import Values, flatten


def _shipped_folder() -> Path:
    """Inside the package when it is installed from a wheel, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    return next(f for f in (package / "configs", package.parent / "configs") if f.is_dir())


def shipped_configs() -> dict[str, Path]:
    """The configs that come with the package, by name."""
    files = sorted(_shipped_folder().glob("*.yaml"))
    return {path.stem: path for path in files if not path.name.startswith("Base")}


@functools.cache
def read_shipped(name: str) -> Values:
    """The values of a shipped config. Do not change the result."""
    return read_config_file(_shipped_folder() / f"{name}.yaml")


def read_config_file(config: str | Path, _children: tuple[Path, ...] = ()) -> Values:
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
        loaded = _parsed(path.read_bytes())
    except yaml.YAMLError as error:
        raise ConfigError(f"{path} is not plain YAML: {error}") from error
    if not isinstance(loaded, dict):
        raise ConfigError(f"{path} holds no config keys")
    own = flatten(loaded)
    base = own.pop("_BASE_", None)
    return own if base is None else read_config_file(str(base), (*_children, path)) | own


_parsed = functools.lru_cache(32)(yaml.safe_load)  # most configs share their bases
