"""UCAS-AOD: lines of 13 numbers, the first eight being corners, under a folder a class."""

import re
from functools import partial
from pathlib import Path

from ...errors import DataError
from .folders import Folder, Mark, find_folder
from .listing import Entry, Label, LabelFile, Listing, Options
from .marks import YOLO_ROWS
from .pairing import paired
from .parsing import is_number, label_rows, numbers
from .splitting import split_by_lists

NAME = "UCAS-AOD"
LAYOUT = "CAR and PLANE; or AllImages and Annotations with the class in a first column"

CLASSES = ("car", "plane")
_ALIASES = {"airplane": "plane"}
_CAR_IMAGES = 510  # the usual split lists number the planes on from the cars
_MARK = Mark(".txt", rb"([\d.]+(e[-+]\d+)?[ \t]+){7}\d")


def recognises(folder: Folder) -> bool:
    """Whether it has the original or the prepared layout."""
    if find_folder(folder.root, "AllImages"):
        labels = find_folder(folder.root, "Annotations")
    else:
        labels = find_folder(folder.root, *CLASSES)
    files = folder.files(".txt", under=labels) if labels else []
    return bool(files) and not YOLO_ROWS.is_among(files[:5])


def read(folder: Folder, options: Options) -> Listing:
    """Split by the lists in ``ImageSets``; the data set has no official split."""
    root, listing = folder.root, Listing(classes=CLASSES)
    entries: list[Entry] = []
    if images := find_folder(root, "AllImages"):
        sources = folder.files(".txt", under=find_folder(root, "Annotations"))
        entries = paired(folder, sources, parse, _MARK, listing, folder.images(images))
    else:
        for name in CLASSES:
            if part := find_folder(root, name):
                sources, parse_part = (
                    folder.files(".txt", under=part),
                    partial(parse, folder_class=name),
                )
                found = paired(folder, sources, parse_part, _MARK, listing, folder.images(part))
                entries += [_renumbered(entry) if name == "plane" else entry for entry in found]
    split_by_lists(folder, entries, listing)
    return listing


def _renumbered(entry: Entry) -> Entry:
    if re.fullmatch(r"[Pp]\d{4}", entry.name):
        return entry._replace(name=f"P{int(entry.name[1:]) + _CAR_IMAGES:04d}")
    return entry._replace(name=f"plane_{entry.name}")


def parse(path: Path, folder_class: str | None = None) -> LabelFile:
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
    return LabelFile(labels)
