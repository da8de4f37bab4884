"""DOTA: one text file an image, with lines of ``x1 y1 ... x4 y4 class [difficult]``."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

from ...errors import DataError
from ..classes import class_key
from ..records import Dataset, Problem
from .folders import Folder, by_directory
from .listing import Entry, Label, LabelFile, Listing, Options
from .marks import DOTA_ROWS, YOLO_ROWS
from .pairing import label_files, paired
from .parsing import difficulty, is_number, label_rows, numbers, text_lines
from .splitting import split_by_lists
from .writing import copy_image
from .yolo_settings import settings_files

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
_LABEL_FOLDER = re.compile(r"labeltxt(?:[-_]v(\d\.\d))?|annfiles|dota-v(\d\.\d)_(?:train|val)")


def _label_folder(folder: Folder, path: Path) -> tuple[tuple[str, ...], str, str] | None:
    """The folders above a file's ``labelTxt`` or the like, that one's name, and its version."""
    folders = folder.position_of(path).folders
    for depth, name in enumerate(map(str.lower, folders)):
        if found := _LABEL_FOLDER.fullmatch(name):
            return folders[:depth], name, found[1] or found[2] or "1.0"
    return None


def recognises(folder: Folder) -> bool:
    """Whether it has text files in a ``labelTxt`` folder, or they are DOTA's and not YOLO's."""
    directories = by_directory(folder.files(".txt")).values()
    if any(_label_folder(folder, files[0]) for files in directories):
        return True
    if not folder.holds(DOTA_ROWS):
        return False
    # Ultralytics' converter keeps DOTA's text beside its own, in labels/train_original.
    in_labels = [f for f in directories if "labels" in folder.position_of(f[0]).folders]
    if any(YOLO_ROWS.is_among(files[:5]) and not DOTA_ROWS.is_among(files) for files in in_labels):
        return False
    return not (in_labels and settings_files(folder))


def read(folder: Folder, options: Options) -> Listing:
    """Read one version of the labels: that of `options`, or else the oldest that is there."""
    listing, version = Listing(may_be_in_dota_order=True), options.version
    sources = label_files(folder, DOTA_ROWS, listing, lambda f: bool(_label_folder(folder, f[0])))
    sources, newest = _one_version(folder, sources, version, listing)
    if version and not sources:
        raise DataError(
            f"{folder.root} has no DOTA-v{version} labels: expected train/labelTxt-v{version}"
        )
    entries = paired(folder, sources, _rows, DOTA_ROWS, listing)
    lists = [path for path in folder.files(".txt") if path.name.lower() == _CLASS_LIST]
    declared = list(dict.fromkeys(name for path in lists for _, name in text_lines(path)))
    used = {class_key(name) for name in _name_classes(entries, declared, listing)}
    if version:
        listing.classes = CLASSES[version]
    elif declared:
        listing.classes = tuple(declared) if used <= set(map(class_key, declared)) else ()
    elif all(re.match(r"P\d{4}", entry.name) for entry in entries):
        # Only DOTA's own images get its class list: a user's ships do not bring 14 other classes.
        official = (names for number, names in CLASSES.items() if number >= newest)
        listing.classes = next((n for n in official if used <= set(map(class_key, n))), ())
    split_by_lists(folder, entries, listing)
    return listing


def _one_version(
    folder: Folder, sources: list[Path], version: str | None, listing: Listing
) -> tuple[list[Path], str]:
    """Of label folders that lie side by side, the files of one. Also the newest version kept."""
    groups = [(_label_folder(folder, f[0]), f) for f in by_directory(sources).values()]
    choices = defaultdict(list)
    for parent, name, number in (found for found, _ in groups if found):
        if version in (None, number):
            choices[parent].append((name == "annfiles", number, name))
    kept, newest = [], "1.0"
    for found, files in groups:
        if found and choices[found[0]] and min(choices[found[0]])[1:] == found[:0:-1]:
            kept += files
            newest = max(newest, found[2])
        elif found or (version and choices):
            listing.pass_over(files, "another version of the labels")
        elif version in (None, "1.0"):
            kept += files
    return kept, newest


def _rows(path: Path) -> LabelFile:
    """The objects in one label file. Each one's name is still all the text after its corners."""
    return LabelFile([_label(fields, path, line) for line, fields in label_rows(path)])


def _label(fields: list[str], path: Path, line: int) -> Label:
    if _looks_like_yolo(fields):
        raise DataError(
            f"{path}:{line}: this looks like a YOLO line (a class index, then coordinates from 0 "
            "to 1), but DOTA lines are 'x1 y1 x2 y2 x3 y3 x4 y4 class' in pixels"
        )
    corners, text = numbers(fields[:8], path, line), " ".join(fields[8:])
    if _name_and_flag(text) is None:
        if len(fields) == 10 and not is_number(fields[8]):
            difficulty(fields[9], path, line)
        raise DataError(
            f"{path}:{line}: expected 'x1 y1 x2 y2 x3 y3 x4 y4 class [difficult]', "
            f"found {' '.join(fields)[:100]!r}"
        )
    return Label(corners, text, 0, line)


@lru_cache(maxsize=4096)
def _name_and_flag(text: str) -> tuple[str, int | None] | None:
    """The class, and the whole number that ends the row if one does. None if it is neither."""
    words, flag = text.split(), None
    if len(words) > 1 and (last := words[-1].lower()) in ("false", "true"):
        words, flag = words[:-1], int(last == "true")
    elif len(words) > 1 and re.fullmatch(r"[0-9]{1,9}(\.0*)?", words[-1]):
        words, flag = words[:-1], int(float(words[-1]))
    # A number may be part of a class, but not one with a fraction, nor two in a row: those are an
    # angle, a score or more coordinates.
    numeric = [word for word in words if is_number(word) and not word.isalpha()]
    in_a_row = any(a in numeric and b in numeric for a, b in pairwise(words))
    if not words or in_a_row or not all(map(str.isdigit, numeric)):
        return None
    return None if words[0] in numeric and len(words) > 1 else (" ".join(words), flag)


def _name_classes(entries: Sequence[Entry], declared: list[str], listing: Listing) -> set[str]:
    """Part each label's text into its class and its flag, and return the classes.

    ``Boeing 737`` is a class. So is ``Type 1`` beside ``Type 3``, unless a row has ``Type 0``.
    """
    texts = {label.name for entry in entries for label in entry.label_file.labels}
    parts = {text: found for text in texts if (found := _name_and_flag(text))}
    flags = defaultdict(set)
    for name, flag in parts.values():
        flags[name].add(flag)
    spelled = {class_key(word): name for name, word in _words(declared).items()}
    spelled |= {class_key(name): name for name in declared}
    meanings, doubtful = {}, set()
    for text, (name, flag) in parts.items():
        is_number_of_a_type = 0 not in flags[name] and max(f or 0 for f in flags[name]) > 2
        if class_key(name) not in spelled and (
            class_key(text) in spelled or (is_number_of_a_type and not name.isdigit())
        ):
            name, flag = text, 0
        elif flag and flag > 2:
            doubtful.add(text)
        meanings[text] = spelled.get(class_key(name), name), min(flag or 0, 2)
    for entry in (entry for entry in entries if entry.label_file.labels):
        labels = entry.label_file.labels
        listing.problems += [
            Problem("'difficult' above 2, read as 2", entry.source, label.line)
            for label in (labels if doubtful else ())
            if entry.source and label.name in doubtful
        ]
        labels[:] = [Label(x.outline, *meanings[x.name], x.line) for x in labels]
    return {name for name, _ in meanings.values()}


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
        while class_key(word) in map(class_key, words.values()):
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
    dataset, notes = dataset.without_ignored()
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
        notes.append(
            f"DOTA's class names are single words, so the labels spell {', '.join(changed)}. "
            f"{_CLASS_LIST} keeps the names as they were."
        )
    return notes
