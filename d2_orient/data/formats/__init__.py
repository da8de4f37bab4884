"""Label formats. Each module has ``NAME``, ``LAYOUT``, ``recognises(root)`` and ``read(root)``."""

from collections.abc import Sequence
from pathlib import Path

from ...errors import DataError
from ..records import Dataset
from . import dota, hrsc, ucas_aod, voc
from .assembly import assemble

FORMATS = (dota, hrsc, ucas_aod, voc)


def read_dataset(path: str | Path, classes: Sequence[str] = ()) -> Dataset:
    """Read a labelled folder in whichever format it has. `classes` overrides the class list."""
    root = Path(path).expanduser().resolve()
    if root.is_dir():
        for module in FORMATS:
            if module.recognises(root):
                return assemble(module.NAME, module.read(root), classes)
    layouts = "".join(f"\n  {module.NAME}: {module.LAYOUT}" for module in FORMATS)
    fault = "holds no labels in a known layout" if root.is_dir() else "is not a folder"
    raise DataError(f"{root} {fault}. Expected one of these there:{layouts}")
