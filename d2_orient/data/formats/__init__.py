"""Label formats.

Each module has ``NAME``, ``LAYOUT``, ``recognises(folder)`` and ``read(folder, options)``. Those in
`WRITERS` also have ``write(dataset, root)``, which returns what the format could not hold.
"""

from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from ...errors import DataError
from ..records import Dataset
from . import (
    coco,
    cvat,
    dota,
    fair1m,
    gis,
    hrsc,
    label_studio,
    labelme,
    soda_a,
    ucas_aod,
    voc,
    yolo,
)
from .accounting import account_for_all, label_like
from .assembly import assemble
from .folders import Folder
from .listing import Listing, Options

FORMATS = (dota, hrsc, ucas_aod, yolo, fair1m, voc, cvat, labelme, coco, soda_a, label_studio, gis)
__all__ = ["WRITERS", "Options", "read_dataset", "survey_dataset"]

WRITERS = {"dota": dota, "yolo": yolo, "coco": coco, "cvat": cvat, "labelme": labelme}


def survey_dataset(
    path: str | Path,
    classes: Sequence[str] = (),
    options: Options | None = None,
    need_images: bool = True,
    formats: Sequence[ModuleType] = FORMATS,
) -> Dataset:
    """Read what can be read of a labelled folder. The rest is in the result's ``errors``."""
    folder = Folder(Path(path).expanduser().resolve())
    exists = folder.root.is_dir()
    if exists and (found := _fullest_listing(folder, options or Options(), formats)):
        account_for_all(folder, *found)
        return assemble(*found, classes, need_images)
    layouts = "".join(f"\n  {module.NAME}: {module.LAYOUT}" for module in formats)
    fault = "holds no labels in a known layout" if exists else "is not a folder"
    if exists and (unread := label_like(folder)):
        fault += f" ({len(unread)} files are passed over, such as {unread[0]})"
    raise DataError(f"{folder.root} {fault}. Expected one of these there:{layouts}")


def _fullest_listing(
    folder: Folder, options: Options, formats: Sequence[ModuleType]
) -> tuple[str, Listing] | None:
    """That of the first format to label most images, so that no stray file decides the format."""
    best, most = None, -1
    for module in (module for module in formats if module.recognises(folder)):
        try:
            listing = module.read(folder, options)
        except DataError:
            if most > 0:  # its files will be named as passed over
                continue
            raise
        count = len(listing.errors) + sum(entry.source is not None for entry in listing.entries)
        if count > most:
            best, most = (module.NAME, listing), count
        if 2 * most >= max(1, len(folder.images())):
            break
    return best


def read_dataset(
    path: str | Path, classes: Sequence[str] = (), options: Options | None = None
) -> Dataset:
    """Read a labelled folder in whichever format it has. `classes` overrides the class list."""
    return survey_dataset(path, classes, options).whole()
