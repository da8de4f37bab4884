"""What YOLO's label files leave to other files: the class names, and the images of each split."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ...errors import DataError
from ..classes import class_key
from ..records import Problem
from .coco import category_names
from .folders import Folder, Mark, by_directory, directory_of
from .listing import Listing
from .matching import Matcher, Wanted
from .parsing import JsonFile, read_text, text_lines
from .path_words import MAIN_SPLITS, may_share_images, name_key, split_among, split_in, split_name

_NAMES = Mark(".yaml", rb"""(^|[\s{\xbf])["']?names["']?\s*:""")
_CATEGORIES = Mark(".json", rb'"categories"\s*:')


def all_settings_files(folder: Folder) -> list[Path]:
    """The YAML files that name classes."""
    return list(filter(_NAMES.is_on, folder.files(".yaml", ".yml")))


def settings_files(folder: Folder) -> list[Path]:
    """The one that counts in each directory. Of several, it is ``data.yaml``."""
    found = by_directory(all_settings_files(folder))
    return [min(files, key=lambda path: path.stem.lower() != "data") for files in found.values()]


def read_settings(path: Path) -> dict[str, Any]:
    """A YAML file's values, by lower-case key."""
    try:
        # Every value stays text: a class may be called "no" or "007".
        loaded = yaml.load(read_text(path).expandtabs(2), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or error
        raise DataError(f"{path}:{mark.line + 1 if mark else 1}: broken YAML: {cause}") from error
    if not isinstance(loaded, dict):
        raise DataError(f"{path}:1: expected keys such as 'train' and 'names'")
    return {key.lower(): value for key, value in loaded.items()}


class ClassList(NamedTuple):
    """The class of each index, as one file gives it."""

    path: Path
    names: dict[int, str]
    has_keypoints: bool = False

    @property
    def meaning(self) -> tuple[tuple[int, str], ...]:
        """What lists that differ only in spelling have in common."""
        return tuple((index, class_key(name)) for index, name in self.names.items())


def _from_yaml(path: Path, settings: dict[str, Any]) -> ClassList:
    names = settings.get("names")
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(len(names))]
    if not (isinstance(names, list) and names and all(isinstance(n, str) and n for n in names)):
        raise DataError(
            f"{path}: 'names' must list the classes, or number them from 0 without gaps"
        )
    return ClassList(path, dict(enumerate(names)), "kpt_shape" in settings)


def _plain_lists(folder: Folder) -> Iterator[ClassList]:
    """The rows of Label Studio's export use the ids of notes.json, so that comes last and wins."""
    for path in folder.files(".txt", ".names"):
        if path.suffix.lower() == ".names" or path.stem.lower() in ("classes", "obj"):
            yield ClassList(path, dict(enumerate(name for _, name in text_lines(path))))
    for path in folder.files(".json"):
        if path.name.lower() == "notes.json" and _CATEGORIES.is_on(path):
            yield ClassList(path, {int(i): n for i, n in category_names(JsonFile(path)).items()})


class ClassLists:
    """Gives each label file the class list that lies nearest above it."""

    def __init__(
        self, folder: Folder, settings: dict[Path, dict[str, Any]], listing: Listing
    ) -> None:
        plain = {found.path.parent: found for found in _plain_lists(folder) if found.names}
        self._above = {path.parent: _from_yaml(path, values) for path, values in settings.items()}
        under_yaml = defaultdict(list)
        for found in plain.values():
            under_yaml[next((p for p in found.path.parents if p in self._above), None)].append(
                found
            )
        for directory, lists in under_yaml.items():
            # Lists that differ from each other were each written for their own folder. Lists that
            # agree are one list, and a YAML file above them is the later word on it.
            if directory is None or len({found.meaning for found in lists}) > 1:
                self._above = {found.path.parent: found for found in lists} | self._above
            elif lists[0].meaning != self._above[directory].meaning:
                what = "class list that differs from the YAML file's"
                listing.pass_over((found.path for found in lists), what)
        self._below = defaultdict(list)
        for found in self._above.values():
            for parent in found.path.parents:
                self._below[parent].append(found)
        self._chosen: dict[str, ClassList | None] = {}

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of all lists."""
        lists = sorted(self._above.values(), key=lambda found: (len(found.path.parts), found.path))
        return tuple(name for found in lists for name in found.names.values())

    def of(self, source: Path) -> ClassList | None:
        """The list above a label file, or else the one beside it, as in ``config/data.yaml``."""
        if (directory := directory_of(source)) not in self._chosen:
            lists = [self._above[p] for p in source.parents if p in self._above][:1]
            lists = lists or next((self._below[p] for p in source.parents if p in self._below), [])
            if other := next((found for found in lists if found.meaning != lists[0].meaning), None):
                raise DataError(
                    f"{source}: its classes may be those of {lists[0].path} or of {other.path}; "
                    "put a copy of the right one in its folder"
                )
            self._chosen[directory] = lists[0] if lists else None
        return self._chosen[directory]


class SplitPaths:
    """Finds the images that a YAML file's ``train``, ``val`` and ``test`` name."""

    def __init__(self, folder: Folder, listing: Listing) -> None:
        self._folder, self._listing = folder, listing
        # Each folder and list, under every ending of its path, since a path's start may be stale.
        self._images: dict[Path, list[Path]] = defaultdict(list)
        for images in by_directory(folder.images()).values():
            for parent in images[0].parents[: len(folder.position_of(images[0]).folders) + 1]:
                self._images[parent] += images
        lists = [
            path for path in folder.files(".txt") if name_key(path.stem) not in folder.image_stems
        ]
        self._endings: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        for path in (*self._images, *lists):
            parts = tuple(map(name_key, path.parts))
            for start in range(len(folder.root.parts) - 1, len(parts)):
                self._endings[parts[start:]].append(path)

    def of(self, path: Path, settings: dict[str, Any]) -> dict[str, list[Path]]:
        """The images of each split that the YAML file at `path` names."""
        targets = []
        for key, value in settings.items():
            if (split := split_name(key)) in MAIN_SPLITS:
                for text in value if isinstance(value, list) else [value]:
                    if not isinstance(text, str):
                        raise DataError(f"{path}: {key!r} must be a path, or a list of them")
                    if target := self._target(text, path, str(settings.get("path", "")), split):
                        targets.append((split, target))
                    elif text.lower() not in ("", "null", "~"):
                        self._listing.problems.append(Problem("split not found", path, None, text))
        splits: dict[str, list[Path]] = defaultdict(list)
        for split, target in targets:
            if target not in self._images:
                splits[split] += self._listed(target)
                continue
            # "train: images" does not take in images/val, nor another split's folder inside it.
            inner = [t for s, t in targets if s != split and target in t.parents]
            others = {id(i) for t in inner for i in self._images.get(t, ())}
            depth = len(target.parts) - len(self._folder.root.parts)
            for images in by_directory(self._images[target]).values():
                named = split_among(self._folder.position_of(images[0]).folders[depth:])
                if may_share_images(named, split):
                    splits[split] += [image for image in images if id(image) not in others]
        return splits

    def _target(self, text: str, settings: Path, base: str, split: str) -> Path | None:
        """The folder or list that `text` names. Only its end need be right."""
        own = [part for part in re.split(r"[\\/]", text) if part.strip(".")]
        parts = [part for part in re.split(r"[\\/]", base) if part.strip(".")] + own
        if text.strip("\\/") == ".":
            return settings.parent if settings.parent in self._images else None
        for start in range(len(parts) if own else 0):
            found = self._endings.get(tuple(map(name_key, parts[start:])), [])
            # What the path leaves out must not be another split's folder, as val/images would be.
            depth = len(self._folder.root.parts)
            found = [
                path
                for path in found
                if may_share_images(split_among(path.parts[depth : start - len(parts)]), split)
            ]
            for parent in settings.parents[: len(settings.parts) - depth]:
                if near := [path for path in found if path.is_relative_to(parent)]:
                    return min(near, key=lambda path: len(path.parts))
            if start >= len(parts) - len(own) and split_in(parts[start]):
                break  # what follows would be the folder of any split
        return None

    def _listed(self, path: Path) -> list[Path]:
        lines = [(number, line) for number, line in text_lines(path) if not line.startswith("#")]
        wanted = [Wanted.named(self._folder, path, line) for _, line in lines]
        images = Matcher(self._folder, self._folder.images(), wanted).images()
        self._listing.consulted.add(path)
        self._listing.problems += [
            Problem("listed image not found", path, number)
            for (number, _), image in zip(lines, images, strict=True)
            if image is None
        ]
        return [image for image in images if image]
