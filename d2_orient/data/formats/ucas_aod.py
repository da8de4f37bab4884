"""UCAS-AOD: lines of 13 numbers, the first eight being corners, under a folder a class."""

import re
from functools import partial
from pathlib import Path

from ...errors import DataError
from .listing import Entry, Label, Listing, files_by_stem, find_folder, require_folder
from .parsing import is_number, label_rows, numbers

NAME = "UCAS-AOD"
LAYOUT = "CAR and PLANE; or AllImages and Annotations with the class in a first column"

CLASSES = ("car", "plane")
_ALIASES = {"airplane": "plane"}
_CAR_IMAGES = 510  # the usual split lists number the planes on from the cars


def recognises(root: Path) -> bool:
    """Whether `root` has the original or the prepared layout."""
    if find_folder(root, "AllImages"):
        labels = find_folder(root, "Annotations")
    else:
        labels = find_folder(root, *CLASSES)
    return bool(labels and files_by_stem(labels, (".txt",)))


def read(root: Path) -> Listing:
    """Split by the lists in ``ImageSets``; the data set has no official split."""
    listing = Listing(classes=CLASSES)
    entries: list[Entry] = []
    if images := find_folder(root, "AllImages"):
        entries = listing.pair(images, require_folder(root, "Annotations"), ".txt", parse)
    else:
        for name in CLASSES:
            if folder := find_folder(root, name):
                found = listing.pair(folder, folder, ".txt", partial(parse, folder_class=name))
                entries += [_renumbered(entry) if name == "plane" else entry for entry in found]
    listing.split_by_lists(entries, find_folder(root, "ImageSets"))
    return listing


def _renumbered(entry: Entry) -> Entry:
    if re.fullmatch(r"[Pp]\d{4}", entry.name):
        return entry._replace(name=f"P{int(entry.name[1:]) + _CAR_IMAGES:04d}")
    return entry._replace(name=f"plane_{entry.name}")


def parse(path: Path, folder_class: str | None = None) -> list[Label]:
    """The objects in one label file. Its angle column follows no one convention and is unused."""
    labels = []
    for line, fields in label_rows(path):
        name = folder_class
        if name is None and not is_number(fields[0]):
            name = fields.pop(0).lower()
        corners = numbers(fields[:8], path, line)
        if name is None or len(fields) not in (8, 13):
            wanted = "13 numbers" if folder_class else "a class and 13 numbers"
            raise DataError(f"{path}:{line}: expected {wanted}, found {len(fields)} numbers")
        labels.append(Label(corners, _ALIASES.get(name, name), 0, line))
    return labels
