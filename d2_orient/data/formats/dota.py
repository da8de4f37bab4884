"""DOTA: one text file an image, with lines of ``x1 y1 ... x4 y4 class [difficult]``."""

import re
from collections.abc import Iterable
from pathlib import Path

from ...errors import DataError
from ..records import Dataset
from .folders import Folder, find_folder, name_key, split_name, subfolders
from .listing import Label, Listing, Options, Sheet
from .parsing import difficulty, is_number, label_rows, numbers, text_lines
from .writing import copy_image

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


_CLASS_LIST = "classes.txt"
_LINE = rb"^(\xef\xbb\xbf)?[ \t]*(-?[\d.]+[ \t]+){8}[^-\d\s.#]"


def _label_folders(version: str | None) -> list[str]:
    if version is None:
        return ["labelTxt", *(f"labelTxt-v{number}" for number in CLASSES), "annfiles"]
    return [f"labelTxt-v{version}", *(["labelTxt"] if version == "1.0" else [])]


def _has_label_folders(root: Path) -> bool:
    return any(find_folder(f, *_label_folders(None)) for f in (root, *subfolders(root).values()))


def recognises(folder: Folder) -> bool:
    """Whether it or a split in it has a ``labelTxt`` folder, or its text files are DOTA's."""
    if _has_label_folders(folder.root):
        return True
    return not folder.files(".yaml", ".yml") and folder.holds(".txt", _LINE)


def read(folder: Folder, options: Options) -> Listing:
    """Read one version of the labels: that of `options`, or else the oldest that is there."""
    root, version = folder.root, options.version
    choices = _label_folders(version)
    splits = {split_name(name): path for name, path in subfolders(root).items()}
    if find_folder(root, *choices):
        splits = {"train": root}
    listing, versions = Listing(), [version or "1.0"]
    if not _has_label_folders(root):
        sources = _label_files(folder, root)
        listing.split_by_folders(folder, listing.pair(folder, folder.images(), sources, parse))
        splits = {}
    for split, path in splits.items():
        labels, images = find_folder(path, *choices), find_folder(path, "images")
        if labels or images:
            sources = _label_files(folder, labels) if labels else []
            listing.add(split, listing.pair(folder, folder.images(images or path), sources, parse))
            versions += [number for number in CLASSES if labels and labels.name.endswith(number)]
    entries = [entry for split in listing.splits.values() for entry in split]
    used = {name_key(label.name) for entry in entries for label in entry.sheet.labels}
    if version:
        if not (listing.errors or any(entry.source for entry in entries)):
            raise DataError(f"{root} has no DOTA-v{version} labels: expected train/{choices[0]}")
        listing.classes = CLASSES[version]
    elif (root / _CLASS_LIST).is_file():
        declared = [name for _, name in text_lines(root / _CLASS_LIST)]
        names = {name_key(word): name for name, word in _words(declared).items()}
        if used <= {*names, *map(name_key, declared)}:
            listing.classes = tuple(declared)
            for found in (entry.sheet.labels for entry in entries):
                found[:] = [x._replace(name=names.get(name_key(x.name), x.name)) for x in found]
    elif all(re.match(r"P\d{4}", entry.name) for entry in entries):
        # Only DOTA's own images get its class list: a user's ships do not bring 14 other classes.
        lists = (names for number, names in CLASSES.items() if number >= max(versions))
        listing.classes = next((names for names in lists if used <= set(names)), ())
    return listing


def _label_files(folder: Folder, under: Path) -> list[Path]:
    """DOTA's archives put upright copies of the labels beside the oriented ones."""
    return [
        path
        for path in folder.files(".txt", under=under)
        if path.name != _CLASS_LIST
        and not re.search(r"_hbb\b|task2", str(path.parent)[len(str(under)) :], re.IGNORECASE)
    ]


def parse(path: Path) -> Sheet:
    """The objects in one label file."""
    return Sheet([_label(fields, path, line) for line, fields in label_rows(path)])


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


def _words(classes: Iterable[str]) -> dict[str, str]:
    """Each class name as one word of its own, which no reader takes for a coordinate."""
    words: dict[str, str] = {}
    for name in sorted(classes, key=lambda name: " " in name):
        word = name.replace(" ", "-").replace('"', "'")
        word = f"class-{word}" if is_number(word) and not word.isdigit() else word
        while name_key(word) in map(name_key, words.values()):
            word += "_"
        words[name] = word
    return words


def write_labels(path: Path, labels: Iterable[Label]) -> None:
    """Write one label file, to 0.01 px."""
    lines = (
        f"{' '.join(f'{value:.2f}' for value in label.outline)} {label.name} {label.difficult}\n"
        for label in labels
    )
    path.write_text("".join(lines), encoding="utf-8")


def write(dataset: Dataset, root: Path) -> list[str]:
    """Write all splits, and the class list."""
    words = _words(dataset.classes)
    (root / _CLASS_LIST).write_text("".join(f"{n}\n" for n in dataset.classes), encoding="utf-8")
    for split, scenes in dataset.splits.items():
        for scene in scenes:
            image = copy_image(scene, root / split / "images")
            if scene.labelled:
                (root / split / "labelTxt").mkdir(exist_ok=True)
                labels = (
                    Label(corners, words[dataset.classes[index]], difficult, None)
                    for corners, index, difficult in scene.objects()
                )
                write_labels(root / split / "labelTxt" / f"{image.stem}.txt", labels)
    if changed := [f"{name!r} as {word!r}" for name, word in words.items() if name != word]:
        return [
            f"DOTA's class names are single words, so the labels spell {', '.join(changed)}. "
            f"{_CLASS_LIST} keeps the names as they were."
        ]
    return []
