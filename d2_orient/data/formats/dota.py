"""DOTA: one text file an image, with lines of ``x1 y1 ... x4 y4 class [difficult]``."""

import re
from collections.abc import Iterable
from pathlib import Path

from ...errors import DataError
from .listing import Label, Listing, find_folder, require_folder, split_name, subfolders
from .parsing import difficulty, is_number, label_rows, numbers

NAME = "DOTA"
LAYOUT = "train/images and train/labelTxt, likewise val and test; or just images and labelTxt"

_V1 = (
    "plane",
    "baseball-diamond",
    "bridge",
    "ground-track-field",
    "small-vehicle",
    "large-vehicle",
    "ship",
    "tennis-court",
    "basketball-court",
    "storage-tank",
    "soccer-ball-field",
    "roundabout",
    "harbor",
    "swimming-pool",
    "helicopter",
)
CLASSES = {
    "1.0": _V1,
    "1.5": (*_V1, "container-crane"),
    "2.0": (*_V1, "container-crane", "airport", "helipad"),
}


def _label_folders(version: str | None) -> list[str]:
    if version is None:
        return ["labelTxt", *(f"labelTxt-v{number}" for number in CLASSES)]
    return [f"labelTxt-v{version}", *(["labelTxt"] if version == "1.0" else [])]


def recognises(root: Path) -> bool:
    """Whether `root` or a split in it has a ``labelTxt`` folder."""
    folders = [root, *subfolders(root).values()]
    return any(find_folder(folder, *_label_folders(None)) for folder in folders)


def read(root: Path, version: str | None = None) -> Listing:
    """Read one `version` of the labels, or else the oldest that is there."""
    choices = _label_folders(version)
    splits = {split_name(name): folder for name, folder in subfolders(root).items()}
    if find_folder(root, *choices):
        splits = {"train": root}
    listing, versions = Listing(), [version or "1.0"]
    for split, folder in splits.items():
        labels = find_folder(folder, *choices)
        if labels or find_folder(folder, "images"):
            images = require_folder(folder, "images")
            listing.splits[split] = listing.pair(images, labels, ".txt", parse)
            versions += [number for number in CLASSES if labels and labels.name.endswith(number)]
    entries = [entry for split in listing.splits.values() for entry in split]
    if version:
        if not any(entry.source for entry in entries):
            raise DataError(f"{root} has no DOTA-v{version} labels: expected train/{choices[0]}")
        listing.classes = CLASSES[version]
    elif all(re.match(r"P\d{4}", entry.name) for entry in entries):
        # Only DOTA's own images get its class list: a user's ships do not bring 14 other classes.
        used = {label.name.casefold() for entry in entries for label in entry.labels}
        lists = (names for number, names in CLASSES.items() if number >= max(versions))
        listing.classes = next((names for names in lists if used <= set(names)), ())
    return listing


def parse(path: Path) -> list[Label]:
    """The objects in one label file."""
    return [_label(fields, path, line) for line, fields in label_rows(path)]


def _label(fields: list[str], path: Path, line: int) -> Label:
    if _looks_like_yolo(fields):
        raise DataError(
            f"{path}:{line}: this looks like a YOLO line (a class index, then coordinates from 0 "
            "to 1), but DOTA lines are 'x1 y1 x2 y2 x3 y3 x4 y4 class' in pixels"
        )
    corners, rest = numbers(fields[:8], path, line), fields[8:]
    flag = rest.pop() if len(rest) > 1 and _is_flag(rest[-1]) else ""
    # A number may name a class, but not one with a fraction, nor several: those are coordinates.
    numeric = [word for word in rest if is_number(word)]
    if not rest or len(numeric) > 1 or (is_number(rest[0]) and not "".join(rest).isdigit()):
        raise DataError(
            f"{path}:{line}: expected 'x1 y1 x2 y2 x3 y3 x4 y4 class [difficult]', "
            f"found {' '.join(fields)[:100]!r}"
        )
    return Label(corners, " ".join(rest), difficulty(flag, path, line), line)


def _is_flag(text: str) -> bool:
    return is_number(text) or text.lower() in ("true", "false")


def _looks_like_yolo(fields: list[str]) -> bool:
    if len(fields) not in (5, 9) or "." not in fields[-1] or not fields[0].isdigit():
        return False
    return all(is_number(text) and abs(float(text)) < 2 for text in fields[1:])


def write(path: Path, labels: Iterable[Label]) -> None:
    """Write one label file, to 0.01 px."""
    lines = (
        f"{' '.join(f'{value:.2f}' for value in label.corners)} {label.name} {label.difficult}\n"
        for label in labels
    )
    path.write_text("".join(lines), encoding="utf-8")
