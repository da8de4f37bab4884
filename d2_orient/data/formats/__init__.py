"""Label formats.

Each module has ``NAME``, ``LAYOUT``, ``recognises(folder)`` and ``read(folder, options)``. Those in
`WRITERS` also have ``write(dataset, root)``, which returns what the format could not hold.
"""

from collections.abc import Sequence
from pathlib import Path

from ...errors import DataError
from ..records import Dataset
from . import coco, cvat, dota, gis, hrsc, labelme, ucas_aod, voc, yolo
from .assembly import assemble
from .folders import Folder
from .listing import Options

FORMATS = (dota, hrsc, ucas_aod, yolo, voc, cvat, labelme, coco, gis)
__all__ = ["WRITERS", "Options", "read_dataset", "survey_dataset"]

WRITERS = {"dota": dota, "yolo": yolo, "coco": coco}


def survey_dataset(
    path: str | Path,
    classes: Sequence[str] = (),
    options: Options | None = None,
    need_images: bool = True,
) -> Dataset:
    """Read what can be read of a labelled folder. The rest is in the result's ``errors``."""
    root = Path(path).expanduser().resolve()
    if root.is_dir():
        folder = Folder(root)
        for module in FORMATS:
            if module.recognises(folder):
                listing = module.read(folder, options or Options())
                return assemble(module.NAME, listing, classes, need_images)
    layouts = "".join(f"\n  {module.NAME}: {module.LAYOUT}" for module in FORMATS)
    fault = "holds no labels in a known layout" if root.is_dir() else "is not a folder"
    raise DataError(f"{root} {fault}. Expected one of these there:{layouts}")


def read_dataset(
    path: str | Path, classes: Sequence[str] = (), options: Options | None = None
) -> Dataset:
    """Read a labelled folder in whichever format it has. `classes` overrides the class list."""
    return survey_dataset(path, classes, options).whole()
