"""Finding the files of a labelled folder, and telling which split each is in."""

import itertools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, lru_cache
from pathlib import Path, PureWindowsPath

from ...errors import DataError
from ..rasters import IMAGE_SUFFIXES

_SPLIT_ALIASES = {"valid": "val", "validation": "val", "training": "train", "testing": "test"}
_SPLITS = {"train", "val", "test", "trainval", *_SPLIT_ALIASES}
_SNIFFED_FILES = 50


def split_name(word: str) -> str:
    """``Valid`` -> ``val``, and so on."""
    return _SPLIT_ALIASES.get(word.lower(), word.lower())


@lru_cache(maxsize=1024)
def split_in(text: str) -> str | None:
    """The split that a name or path mentions last, as ``instances_val2017`` does."""
    words = [word for word in re.findall(r"[a-z]+", text.lower()) if word in _SPLITS]
    return split_name(words[-1]) if words else None


def name_key(name: str) -> str:
    """What names that differ only in letter case, or in how accents are stored, have in common."""
    return unicodedata.normalize("NFC", name).casefold()


def _children(folder: Path) -> list[Path]:
    with os.scandir(folder) as items:
        found = sorted(i.name for i in items if i.is_dir() and not i.name.startswith((".", "__")))
    return [folder / name for name in found]


def subfolders(folder: Path) -> dict[str, Path]:
    """The visible folders in `folder`, by lower-case name."""
    return {path.name.lower(): path for path in _children(folder)}


def find_folder(root: Path, *choices: str) -> Path | None:
    """The first of these relative paths that is a folder, in any letter case."""
    for choice in choices:
        folder: Path | None = root
        for part in choice.lower().split("/"):
            folder = subfolders(folder).get(part) if folder else None
        if folder:
            return folder
    return None


def walk(folder: Path, _above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """The visible files anywhere under `folder`, in a fixed order. Links are followed."""
    if (real := folder.resolve()) in _above:
        return
    with os.scandir(folder) as items:
        names = sorted(i.name for i in items if not (i.name.startswith(".") or i.is_dir()))
    yield from (folder / name for name in names)
    for child in _children(folder):
        yield from walk(child, (*_above, real))


class Folder:
    """A folder whose files are listed once."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def _by_suffix(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for path in walk(self.root):
            found["" if path.name.endswith(".aux.xml") else path.suffix.lower()].append(path)
        return found

    def files(self, *suffixes: str, under: Path | None = None) -> list[Path]:
        """The files of these kinds, anywhere or `under` one sub-folder."""
        start = f"{under or self.root}{os.sep}"
        found = (path for suffix in suffixes for path in self._by_suffix.get(suffix, ()))
        return sorted((path for path in found if str(path).startswith(start)), key=str)

    def images(self, under: Path | None = None) -> list[Path]:
        """The image files."""
        return self.files(*IMAGE_SUFFIXES, under=under)

    def holds(self, suffix: str, pattern: bytes) -> bool:
        """Whether one of the first files of this kind has `pattern` in it."""
        filled = (path for path in self.files(suffix) if path.is_file() and path.stat().st_size)
        return any(mentions(path, pattern) for path in itertools.islice(filled, _SNIFFED_FILES))

    def split_of(self, path: Path) -> str | None:
        """The split that the folders above a file name."""
        return split_in(str(path).rpartition(os.sep)[0][len(str(self.root)) :])


def mentions(path: Path, pattern: bytes) -> bool:
    """Whether a file has `pattern` in it, in any letter case."""
    ascii_bytes = path.read_bytes().replace(b"\0", b"")  # XML may be in UTF-16
    return re.search(pattern, ascii_bytes, re.IGNORECASE | re.MULTILINE) is not None


class ImageIndex:
    """Finds images by stem, whatever their extension and wherever a label file says they were."""

    def __init__(self, images: list[Path]) -> None:
        self.images = images
        self._by_stem = defaultdict(list)
        for image in images:
            self._by_stem[name_key(image.stem)].append(image)

    def with_stem(self, stem: str) -> list[Path]:
        """All images of this stem."""
        return self._by_stem.get(name_key(stem), [])

    def named(self, text: str, source: Path) -> Path | None:
        """The image that the label file `source` calls `text`, which may be a stale path."""
        stated = PureWindowsPath(text)  # takes either slash
        found = self.with_stem(stated.stem) or self.with_stem(stated.name)
        return closest(found, source, (*source.parts, *stated.parts))


def closest(images: list[Path], source: Path, hints: tuple[str, ...] = ()) -> Path | None:
    """Of images with one stem, that whose path has most in common with its label file's."""
    if len(images) < 2:
        return images[0] if images else None
    words = {name_key(part) for part in hints or source.parts}
    split = split_in(str(source if hints else source.parent))

    def likeness(image: Path) -> tuple[int, bool, int]:
        shared = [name_key(part) in words for part in image.parts]
        return sum(shared), split_in(str(image.parent)) == split, -len(shared)

    best, second = sorted(images, key=likeness, reverse=True)[:2]
    if likeness(best) == likeness(second):
        raise DataError(f"{best} and {second} share a name, so labels cannot tell them apart")
    return best
