"""What a format's reader returns, and how readers find and pair their files."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ...errors import DataError
from ..rasters import IMAGE_SUFFIXES
from ..records import Problem
from .parsing import text_lines

_SPLIT_ALIASES = {"valid": "val", "validation": "val", "training": "train", "testing": "test"}


class Label(NamedTuple):
    """One object, as its file gives it."""

    corners: list[float]  # x1, y1, ..., x4, y4
    name: str
    difficult: int
    line: int


class Entry(NamedTuple):
    """An image with its label file, which an unlabelled split lacks."""

    name: str
    image: Path
    source: Path | None
    labels: list[Label]


@dataclass
class Listing:
    """A folder's entries by split, and the classes that its format declares, if any."""

    splits: dict[str, list[Entry]] = field(default_factory=dict)
    classes: tuple[str, ...] = ()
    problems: list[Problem] = field(default_factory=list)

    def pair(
        self, images: Path, labels: Path | None, suffix: str, parse: Callable[[Path], list[Label]]
    ) -> list[Entry]:
        """Match the images and label files under two folders by stem, and parse the labels."""
        pictures = files_by_stem(images, IMAGE_SUFFIXES)
        sources = files_by_stem(labels, (suffix,)) if labels else {}
        if not sources:
            return [Entry(image.stem, image, None, []) for image in pictures.values()]
        for kind, files, others in (
            ("image without a label file, left out", pictures, sources),
            ("label file without an image, left out", sources, pictures),
        ):
            self.problems += [Problem(kind, files[stem]) for stem in files if stem not in others]
        return [
            Entry(image.stem, image, sources[stem], parse(sources[stem]))
            for stem, image in pictures.items()
            if stem in sources
        ]

    def split_by_lists(self, entries: list[Entry], folder: Path | None) -> None:
        """Sort `entries` by the lists of names in `folder`. With no list, all are ``train``."""
        lists = files_by_stem(folder, (".txt",)) if folder else {}
        if not lists:
            self.splits["train"] = entries
            return
        by_name = {entry.name.casefold(): entry for entry in entries}
        by_name |= {f"{name}{entry.image.suffix.lower()}": entry for name, entry in by_name.items()}
        listed = set()
        for stem, path in lists.items():
            members = {}
            for number, line in text_lines(path):
                if entry := by_name.get(line.casefold()):
                    members[entry.name] = entry
                else:
                    self.problems.append(Problem("listed image not found", path, number))
            self.splits[split_name(stem)] = list(members.values())
            listed |= set(members)
        unlisted = (entry.image for entry in entries if entry.name not in listed)
        self.problems += [Problem("image in no split list, left out", image) for image in unlisted]


def split_name(word: str) -> str:
    """``Valid`` -> ``val``, and so on."""
    return _SPLIT_ALIASES.get(word.lower(), word.lower())


def subfolders(folder: Path) -> dict[str, Path]:
    """The visible folders in `folder`, by lower-case name."""
    with os.scandir(folder) as items:
        found = sorted(Path(i) for i in items if i.is_dir() and not i.name.startswith((".", "__")))
    return {path.name.lower(): path for path in found}


def find_folder(root: Path, *choices: str) -> Path | None:
    """The first of these relative paths that is a folder, in any letter case."""
    for choice in choices:
        folder: Path | None = root
        for part in choice.lower().split("/"):
            folder = subfolders(folder).get(part) if folder else None
        if folder:
            return folder
    return None


def require_folder(root: Path, *choices: str) -> Path:
    """As `find_folder`, for one that must be there."""
    if folder := find_folder(root, *choices):
        return folder
    raise DataError(f"{root} lacks the folder {' or '.join(choices)}")


def _walk(folder: Path) -> Iterator[Path]:
    yield from sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    for name, child in subfolders(folder).items():
        # DOTA's archives put upright copies of the labels beside the oriented ones.
        if not name.endswith("_hbb") and "task2" not in name:
            yield from _walk(child)


def files_by_stem(folder: Path, suffixes: tuple[str, ...]) -> dict[str, Path]:
    """The files of these kinds anywhere under `folder`, by case-folded stem."""
    found: dict[str, Path] = {}
    for path in _walk(folder):
        if path.suffix.lower() in suffixes:
            first = found.setdefault(path.stem.casefold(), path)
            if first != path:
                raise DataError(
                    f"{first} and {path} share a name, so labels cannot tell them apart"
                )
    return found
