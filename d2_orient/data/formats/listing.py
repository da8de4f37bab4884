"""What a format's reader returns."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ...errors import DataError
from ...tiling import Area
from ..records import Problem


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
    unused_angle: tuple[str, float] | None = None  # a field that looks like one, and its value


class LabelFile(NamedTuple):
    """What a label file says about one image."""

    labels: list[Label]
    size: tuple[float, float] | None = None  # the (width, height) that the labelling tool saw
    in_shares: bool = False  # coordinates run from 0 to 1
    ignores_exif: bool = False  # the tool is known to show the pixels as they are stored
    headed: bool = False  # each outline starts with its object's front edge


class Entry(NamedTuple):
    """An image and its labels. An unlabelled split has no `source`."""

    name: str
    image: Path | None
    source: Path | None
    label_file: LabelFile = LabelFile([])
    split: str | None = None  # if the label file says so, whatever the folders are called
    part: str = ""  # see `Scene.part`
    area: Area | None = None  # the part that is labelled, if not all of it is
    area_is_inferred: bool = False


@dataclass
class Listing:
    """A folder's entries by split, and the classes that its format declares, if any."""

    splits: dict[str, list[Entry]] = field(default_factory=dict)
    classes: tuple[str, ...] = ()
    problems: list[Problem] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # one for each file that cannot be read
    # The files that were read or refused, if they are not the source of an entry.
    consulted: set[Path] = field(default_factory=set)
    missing_means_empty: bool = False  # whether an image without a label file is background
    may_be_in_dota_order: bool = False  # with corners that start at the front of some classes

    @property
    def entries(self) -> list[Entry]:
        """Each entry once, though splits such as ``trainval`` repeat them."""
        return list({id(e): e for split in self.splits.values() for e in split}.values())

    def add(self, split: str, entries: Iterable[Entry]) -> None:
        """Put entries into a split."""
        self.splits.setdefault(split, []).extend(entries)

    def pass_over(self, paths: Iterable[Path], what: str) -> None:
        """Say what these label files are, since they are not read."""
        self.problems += [Problem(f"{what}, passed over", path) for path in paths]

    @contextmanager
    def reading(self, path: Path) -> Iterator[None]:
        """Keeps the error of a file that cannot be read, so that the others are still checked."""
        self.consulted.add(path)
        try:
            yield
        except (DataError, OSError) as error:
            self.errors.append(str(error))
