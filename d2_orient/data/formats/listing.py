"""What a format's reader returns, and how readers pair label files with images."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ...errors import DataError
from ..records import Problem
from .folders import Folder, ImageIndex, closest, name_key, split_name
from .parsing import text_lines


class Options(NamedTuple):
    """What a folder cannot say for itself."""

    level: int = 1  # HRSC2016: 1 is "ship", 2 the kinds of ship and 3 their types
    class_field: str = ""  # GIS layers: the attribute that holds the class
    version: str | None = None  # DOTA: which labels


class Label(NamedTuple):
    """One object, as its file gives it."""

    # x1, y1, ... of a polygon; or five values, a box in our convention; or none, for a line
    outline: Sequence[float]
    name: str
    difficult: int
    line: int | None
    item: str = ""  # tells it apart where the line may not


class Sheet(NamedTuple):
    """What a label file says about one image."""

    labels: list[Label]
    size: tuple[float, float] | None = None  # the (width, height) that the labelling tool saw
    in_shares: bool = False  # coordinates run from 0 to 1
    ignores_exif: bool = False  # the tool is known to show the pixels as they are stored


class Entry(NamedTuple):
    """An image and its labels. An unlabelled split has no `source`."""

    name: str
    image: Path | None
    source: Path | None
    sheet: Sheet = Sheet([])


@dataclass
class Listing:
    """A folder's entries by split, and the classes that its format declares, if any."""

    splits: dict[str, list[Entry]] = field(default_factory=dict)
    classes: tuple[str, ...] = ()
    problems: list[Problem] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # one for each file that cannot be read

    def parsed(
        self, image: Path | None, source: Path, parse: Callable[[Path], Sheet]
    ) -> list[Entry]:
        """The entry of one label file, or none if it cannot be read."""
        try:
            return [Entry((image or source).stem, image, source, parse(source))]
        except (DataError, OSError) as error:
            self.errors.append(str(error))
            return []

    def pair(
        self,
        folder: Folder,
        images: list[Path],
        sources: list[Path],
        parse: Callable[[Path], Sheet],
    ) -> list[Entry]:
        """Match images with label files by stem, and parse those. Other images are unlabelled."""
        index, entries = ImageIndex(images), []
        taken: dict[Path, Path] = {}
        for source in sources:
            split, choices = folder.split_of(source), index.with_stem(source.stem)
            if split:
                choices = [image for image in choices if folder.split_of(image) in (split, None)]
            image = closest(choices, source)
            if image and (first := taken.setdefault(image, source)) != source:
                raise DataError(f"{first} and {source} share a name: which one labels {image}?")
            entries += self.parsed(image, source, parse)
        return entries + [Entry(image.stem, image, None) for image in images if image not in taken]

    def add(self, split: str, entries: Iterable[Entry]) -> None:
        """Put entries into a split."""
        self.splits.setdefault(split, []).extend(entries)

    def split_by_folders(self, folder: Folder, entries: Iterable[Entry]) -> None:
        """Sort `entries` by the split that their paths name. With none, they are ``train``."""
        for entry in entries:
            named = (folder.split_of(path) for path in (entry.source, entry.image) if path)
            self.add(next(filter(None, named), "train"), [entry])

    def add_unlabelled(self, folder: Folder, index: ImageIndex) -> None:
        """Add the images that no entry has."""
        used = {entry.image for split in self.splits.values() for entry in split}
        for image in index.images:
            if image not in used:
                split = folder.split_of(image) or next(iter(self.splits), "train")
                self.add(split, [Entry(image.stem, image, None)])

    def split_by_lists(self, folder: Folder, entries: list[Entry], lists: Path | None) -> None:
        """Sort `entries` by the lists of names in the folder `lists`, or else by their paths."""
        files = Folder(lists).files(".txt") if lists else []
        if not files:
            self.split_by_folders(folder, entries)
            return
        by_name = defaultdict(list)
        for entry in entries:
            by_name[name_key(entry.name)].append(entry)
            if entry.image:
                by_name[name_key(entry.name + entry.image.suffix)].append(entry)
        listed = set()
        for path in files:
            members: dict[int, Entry] = {}
            for number, line in text_lines(path):
                if found := by_name.get(name_key(line)):
                    members |= {id(entry): entry for entry in found}
                else:
                    self.problems.append(Problem("listed image not found", path, number))
            self.add(split_name(path.stem), members.values())
            listed |= set(members)
        for entry in entries:
            if id(entry) not in listed and (file := entry.image or entry.source):
                self.problems.append(Problem("image in no split list, left out", file))
