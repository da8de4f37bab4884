"""Finding the files of a labelled folder, and telling what kind each is."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ...files import is_own_output
from ..rasters import IMAGE_SUFFIXES
from .path_words import name_key, proper_name, split_among, split_in, split_name

__all__ = [
    "Folder",
    "Mark",
    "Position",
    "by_directory",
    "find_folder",
    "name_key",
    "split_name",
    "walk",
]

_SNIFFED_FILES = 50
_HIDDEN = re.compile(r"\..*|__MACOSX|__\w+__", re.DOTALL)  # folders


def _children(folder: Path) -> list[Path]:
    with os.scandir(folder) as items:
        found = sorted(i.name for i in items if i.is_dir() and not _HIDDEN.fullmatch(i.name))
    return [folder / name for name in found]


def find_folder(root: Path, *choices: str) -> Path | None:
    """The first of these relative paths that is a folder, in any letter case."""
    for choice in choices:
        folder: Path | None = root
        for part in choice.lower().split("/"):
            children = _children(folder) if folder else []
            folder = next((child for child in children if child.name.lower() == part), None)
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


def directory_of(path: Path) -> str:
    """``str(path.parent)``, without the cost of making a path."""
    return str(path).rpartition(os.sep)[0]


def by_directory(paths: Iterable[Path]) -> dict[str, list[Path]]:
    """The files that lie in each directory."""
    groups = defaultdict(list)
    for path in paths:
        groups[directory_of(path)].append(path)
    return groups


class Mark:
    """How to know a format's files: their suffix, and patterns that all occur in them."""

    def __init__(self, suffix: str, *patterns: bytes) -> None:
        self.suffix = suffix
        self._patterns = [re.compile(p, re.IGNORECASE | re.MULTILINE) for p in patterns]

    def is_on(self, path: Path) -> bool:
        """Whether this file has the patterns, in any letter case."""
        if not path.is_file():
            return False
        # XML may be in UTF-16, and lines may end as they did on old Macs.
        text = path.read_bytes().replace(b"\0", b"").replace(b"\r", b"\n")
        return all(pattern.search(text) for pattern in self._patterns)

    def is_among(self, paths: Sequence[Path]) -> bool:
        """Whether it is on one of a sample of these files, which leaves out empty ones."""
        step = max(1, len(paths) // _SNIFFED_FILES)
        spread = (path for start in range(step) for path in paths[start::step])
        filled = (path for path in spread if path.is_file() and path.stat().st_size)
        return any(self.is_on(path) for _, path in zip(range(_SNIFFED_FILES), filled, strict=False))


class Position(NamedTuple):
    """Where in a data set a file lies, or is said to lie."""

    folders: tuple[str, ...]  # from the root down
    names: tuple[str, ...]  # the proper names among them, such as that of a site or a batch
    split: str | None

    @classmethod
    def of(cls, folders: Sequence[str]) -> "Position":
        """That of a file under these folders."""
        names = tuple(filter(None, map(proper_name, folders)))
        return cls(tuple(folders), names, split_among(folders))


class Folder:
    """A folder whose files are listed once."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._positions: dict[str, Position] = {}

    @cached_property
    def _by_suffix(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for path in walk(self.root):
            found["" if path.name.endswith(".aux.xml") else path.suffix.lower()].append(path)
        return found

    def files(self, *suffixes: str, under: Path | None = None) -> list[Path]:
        """The files of these kinds, anywhere or `under` one sub-folder."""
        found = (path for suffix in suffixes for path in self._by_suffix.get(suffix, ()))
        return sorted(_under(found, under), key=str)

    @cached_property
    def _images(self) -> list[Path]:
        own = set(filter(is_own_output, self._by_suffix.get(".png", ())))  # we draw only PNG
        return [path for path in self.files(*IMAGE_SUFFIXES) if not (own and path in own)]

    def images(self, under: Path | None = None) -> list[Path]:
        """The image files, without our own previews and pictures."""
        return _under(self._images, under)

    @cached_property
    def image_stems(self) -> set[str]:
        """The `name_key` of each image's stem."""
        return {name_key(image.stem) for image in self._images}

    def holds(self, mark: Mark) -> bool:
        """Whether it has files with this mark."""
        return any(map(mark.is_among, by_directory(self.files(mark.suffix)).values()))

    def marked(self, mark: Mark) -> list[Path]:
        """All files with this mark. Each file of its suffix is read."""
        return [path for path in self.files(mark.suffix) if mark.is_on(path)]

    def position_of(self, path: Path) -> Position:
        """What the folders between the root and a file say."""
        directory = directory_of(path)
        if directory not in self._positions:
            folders = Path(directory[len(str(self.root)) :].lstrip(os.sep)).parts
            self._positions[directory] = Position.of(folders)
        return self._positions[directory]

    def split_of(self, path: Path) -> str | None:
        """The split that the folders above a file name."""
        return self.position_of(path).split

    def splits_by_name(self, paths: Sequence[Path]) -> list[str | None]:
        """The split of each file's folders, or else that of its own name, as in ``val.tif``.

        Names that all have the same word, as ``test_1.png`` and ``test_2.png`` do, tell nothing.
        """
        of_folders = [self.split_of(path) for path in paths]
        splits = [s or split_in(path.stem) for s, path in zip(of_folders, paths, strict=True)]
        return splits if len(set(splits)) > 1 else of_folders


def _under(paths: Iterable[Path], folder: Path | None) -> list[Path]:
    start = f"{folder}{os.sep}"
    return [path for path in paths if str(path).startswith(start)] if folder else list(paths)
