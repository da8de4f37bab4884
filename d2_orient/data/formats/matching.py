"""Finding the image that a label file, or a line in one, means."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from ...errors import DataError
from .folders import Folder, Position
from .path_words import (
    may_share_images,
    name_key,
    names_a_role,
    proper_name,
    split_in,
    split_spelling,
)

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # Label Studio puts it before a file's name

Place = tuple[str, ...]


class Wanted(NamedTuple):
    """An image that the file `source` asks for, by its own name or by a path that it states."""

    source: Path
    stem: str
    position: Position
    stated: Position | None = None  # the folders of a stated path
    suffix: str = ""

    @classmethod
    def beside(cls, folder: Folder, source: Path) -> "Wanted":
        """The image that has the name of its label file."""
        return cls(source, source.stem, folder.position_of(source))

    @classmethod
    def named(cls, folder: Folder, source: Path, text: str) -> "Wanted":
        """The image at a path that may be stale, and may have either kind of slash."""
        directory, _, name = text.replace("\\", "/").rpartition("/")
        stem, suffix = os.path.splitext(name)  # noqa: PTH122, as it is asked for every image
        position, stated = _stated_position(folder.position_of(source), source.stem, directory)
        return cls(source, stem, position, stated, suffix)


@lru_cache(maxsize=1024)
def _stated_position(source: Position, stem: str, directory: str) -> tuple[Position, Position]:
    stated = Position.of([part for part in directory.split("/") if part.strip(".")])
    own = (name for name in (*source.names, proper_name(stem)) if name not in stated.names)
    names = (*dict.fromkeys(filter(None, own)), *stated.names)
    split = stated.split or split_in(stem) or source.split
    return Position((*source.folders, *stated.folders), names, split), stated


class Places:
    """Tells which part of a data set a file is in.

    A folder's name counts if both labels and images lie under that name, as with ``siteA``. Names
    such as ``pics`` or ``part1``, which only one side has, say nothing about what belongs together.
    """

    def __init__(self, labels: Iterable[Position], images: Iterable[Position]) -> None:
        sides = set(labels), set(images)
        first, second = ({name for position in side for name in position.names} for side in sides)
        shared = first & second
        innermost = {position.names[-1:] for position in sides[1]}
        if len(innermost) == 1 < len(sides[1]):  # siteA/pics and siteB/pics
            shared.difference_update(*innermost)
        self._shared = shared
        self.of = {p: tuple(n for n in p.names if n in shared) for side in sides for p in side}
        # Where there are images in both val and valid, those are two parts.
        words = {p: split_spelling(p.folders) for p in self.of}
        of_labels, of_images = ({(p.split, words[p]) for p in side} for side in sides)
        counts, both = Counter(split for split, _ in of_images), of_labels & of_images
        for position, word in words.items():
            if counts[position.split] > 1 and (position.split, word) in both:
                self.of[position] += (word,)
        self.with_labels, self.with_images = ({self.of[p] for p in side} for side in sides)

    def distance(self, position: Position) -> int:
        """How many of its names the other side lacks, as it does the ``old`` of ``labels_old``."""
        return sum(name not in self._shared for name in position.names)


class _Image(NamedTuple):
    path: Path
    position: Position


class Matcher:
    """Finds images for labels, in a time that does not grow with how many share a name."""

    def __init__(self, folder: Folder, images: Sequence[Path], wanted: Sequence[Wanted]) -> None:
        found = [_Image(path, folder.position_of(path)) for path in images]
        self.places = Places((w.position for w in wanted), (image.position for image in found))
        self._wanted = wanted
        self._label_splits = {one.position.split for one in wanted}
        self._image_splits = {image.position.split for image in found}
        self._by_stem: dict[str, list[_Image]] = defaultdict(list)
        self._by_place: dict[tuple[str, Place], list[_Image]] = defaultdict(list)
        for image in found:
            stem = name_key(image.path.stem)
            self._by_stem[stem].append(image)
            self._by_place[stem, self.places.of[image.position]].append(image)

    def images(self) -> list[Path | None]:
        """The image of each wanted one. Several may get the same."""
        found = [self._find(one) for one in self._wanted]
        pairs = [
            (image, bool(image and may_share_images(one.position.split, image.position.split)))
            for one, image in zip(self._wanted, found, strict=True)
        ]
        taken = {id(image) for image, in_own_split in pairs if in_own_split}
        # One from another split's folder will do only if that split has no labels for it.
        return [
            image.path if image and (in_own_split or id(image) not in taken) else None
            for image, in_own_split in pairs
        ]

    def _stem(self, one: Wanted) -> str:
        """The stem that is there: ``a.png.json`` and ``0a1b2c3d-a.txt`` both label ``a.png``."""
        if (stem := name_key(one.stem)) in self._by_stem:
            return stem
        choices = [name_key(one.stem + one.suffix), name_key(unquote(one.stem))]
        choices.append(_UPLOAD_PREFIX.sub("", choices[-1]))
        if not one.stated:
            choices.append(re.sub(r"\.(jpe?g|png|bmp|tiff?|webp)$", "", stem))
        return next((choice for choice in choices if choice in self._by_stem), stem)

    def _find(self, one: Wanted) -> _Image | None:
        stem, place = self._stem(one), self.places.of[one.position]
        # The start of a stated path may be stale, and yet have the name of some folder here.
        for start in range(max(1, len(place)) if one.stated else 1):
            if found := self._best(one, self._by_place.get((stem, place[start:]), ())):
                return found
        if place in self.places.with_images:  # its image is missing, unless it lies in plain view
            others = [i for i in self._by_place.get((stem, ()), ()) if not i.position.names]
            return None if () in self.places.with_labels else self._best(one, others)
        others = [
            image
            for image in self._by_stem.get(stem, ())
            if not one.position.names
            or self.places.of[image.position] not in self.places.with_labels
        ]
        return self._best(one, others)

    def _best(self, one: Wanted, images: Iterable[_Image]) -> _Image | None:
        fitting = [image for image in images if self._may_be(one, image)]
        if len(fitting) < 2:
            return fitting[0] if fitting else None

        def nearness(image: _Image) -> tuple[int, ...]:
            folders = image.position.folders
            return (
                image.position.split == one.position.split,
                may_share_images(image.position.split, one.position.split),
                -self.places.distance(image.position),
                len(set(folders) & set(one.position.folders)),
                image.path.suffix.lower() == one.suffix.lower(),
                names_a_role(folders),
                -len(folders),
            )

        best, second = sorted(fitting, key=nearness, reverse=True)[:2]
        if nearness(best) == nearness(second):
            raise DataError(
                f"{best.path} and {second.path} share a name, so labels cannot tell them apart"
            )
        return best

    def _may_be(self, one: Wanted, image: _Image) -> bool:
        split = image.position.split
        if not may_share_images(one.position.split, split):
            # A list may split the images anew, whatever their folders are called.
            listed = one.stated is not None and one.stated.split is None
            resplit = split in self._label_splits or one.position.split not in self._image_splits
            if not (listed and resplit):
                return False
        # With another folder and another suffix, it is another image.
        same_suffix = one.suffix.lower() in ("", image.path.suffix.lower())
        return same_suffix or not in_another_folder(one, image.position)


def in_another_folder(one: Wanted, position: Position) -> bool:
    """Whether a stated path and an image both have folders with proper names, and none agree."""
    stated = one.stated.names if one.stated else ()
    return bool(stated and position.names) and set(one.position.names).isdisjoint(position.names)
