"""Ultralytics' YOLO-OBB: lines of a class index and four corners, as shares of the image."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

from ...errors import DataError
from ..records import Dataset, Problem
from .folders import Folder, ImageIndex, mentions, name_key, split_in, split_name
from .listing import Entry, Label, Listing, Options, Sheet
from .parsing import is_number, label_rows, numbers, read_text, text_lines
from .writing import copy_image

NAME = "YOLO-OBB"
LAYOUT = "data.yaml with images/train and labels/train, or with train/images and train/labels"

_NAMES = rb"""(^|[\s{\xbf])["']?names["']?\s*:"""
_LINE = rb"^(\xef\xbb\xbf)?[ \t]*\d+([ \t]+-?[01](\.[-\de]*)?){4,}\s*$"
_FARTHEST = 4  # image sides; a coordinate beyond that is in pixels


def _settings_files(folder: Folder) -> list[Path]:
    found = [path for path in folder.files(".yaml", ".yml") if mentions(path, _NAMES)]
    return sorted(found, key=lambda path: (len(path.parts), path.stem.lower() != "data"))


def recognises(folder: Folder) -> bool:
    """Whether it has text files, and they are YOLO's or a YAML file names classes."""
    return folder.holds(".txt", _LINE) or bool(
        _settings_files(folder) and any("labels" in p.parts for p in folder.files(".txt"))
    )


def read(folder: Folder, options: Options) -> Listing:
    """Split as the YAML file says, or else by folders. An image without labels is background."""
    path = next(iter(_settings_files(folder)), None)
    settings = _settings(path) if path else {}
    listing = Listing(classes=_names(settings, path) if path else _listed_names(folder))
    if not listing.classes:
        listing.problems.append(Problem("no class names, so the indices stand in", folder.root))
    index = ImageIndex(folder.images())
    entries, orphans = _paired(folder, index, listing)
    for key, value in settings.items():
        if path and split_in(key) == split_name(key) and value:
            for part in value if isinstance(value, list) else [value]:
                images = _images_at(str(part), path, folder, index, listing.problems)
                listing.add(split_name(key), [entries[i] for i in images if i in entries])
    listed = {entry.image for split in listing.splits.values() for entry in split}
    for entry in entries.values():
        if entry.image and entry.image not in listed:
            if listed and folder.split_of(entry.image) in (None, *filter(None, settings)):
                listing.problems.append(Problem("image in no split list, left out", entry.image))
            else:
                listing.split_by_folders(folder, [entry])
    _add_backgrounds(listing)
    listing.split_by_folders(folder, orphans)
    listing.splits = {name: split for name, split in listing.splits.items() if split}
    return listing


def _paired(
    folder: Folder, index: ImageIndex, listing: Listing
) -> tuple[dict[Path | None, Entry], list[Entry]]:
    """Each image's entry, and those of label files that have no image."""
    sources = {_pair_key(source): source for source in folder.files(".txt")}
    parse_file, taken = partial(parse, names=listing.classes), dict[Path, Path]()
    entries = []
    for image in index.images:
        source = sources.get(_pair_key(image, "labels")) or sources.get(_pair_key(image))
        if source is None:
            entries.append(Entry(image.stem, image, None))
        elif (first := taken.setdefault(source, image)) != image:
            raise DataError(f"{first} and {image} share a name, so labels cannot tell them apart")
        else:
            entries += listing.parsed(image, source, parse_file)
    others = (path for path in sources.values() if path not in taken and mentions(path, _LINE))
    orphans = [entry for path in others for entry in listing.parsed(None, path, parse_file)]
    return {entry.image: entry for entry in entries}, orphans


def _add_backgrounds(listing: Listing) -> None:
    for split in listing.splits.values():
        if any(entry.source for entry in split):
            for i, entry in enumerate(split):
                if entry.image and not entry.source:
                    kind = "image without labels, taken as background"
                    listing.problems.append(Problem(kind, entry.image))
                    split[i] = entry._replace(source=entry.image)


def _pair_key(path: Path, images_to: str = "images") -> str:
    """A path less its suffix, with its last ``images`` folder renamed."""
    old, new = f"{os.sep}images{os.sep}", f"{os.sep}{images_to}{os.sep}"
    return new.join(name_key(str(path).removesuffix(path.suffix)).rsplit(old, 1))


def _settings(path: Path) -> dict[str, Any]:
    try:
        # Every value stays text: a class may be called "no" or "007".
        loaded = yaml.load(read_text(path).expandtabs(2), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or error
        raise DataError(f"{path}:{mark.line + 1 if mark else 1}: broken YAML: {cause}") from error
    if not isinstance(loaded, dict):
        raise DataError(f"{path}:1: expected keys such as 'train' and 'names'")
    settings = {key.lower(): value for key, value in loaded.items()}
    for key, value in settings.items():
        parts = value if isinstance(value, list) else [value]
        if split_in(key) == split_name(key) and not all(isinstance(p, str) for p in parts):
            raise DataError(f"{path}: {key!r} must be a path, or a list of them")
    return settings


def _names(settings: dict[str, Any], path: Path) -> tuple[str, ...]:
    names = settings.get("names")
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(len(names))]
    if not (isinstance(names, list) and names and all(isinstance(n, str) and n for n in names)):
        raise DataError(
            f"{path}: 'names' must list the classes, or number them from 0 without gaps"
        )
    return tuple(names)


def _listed_names(folder: Folder) -> tuple[str, ...]:
    files = (p for p in folder.files(".txt", ".names") if p.stem.lower() in ("classes", "obj"))
    return next((tuple(name for _, name in text_lines(path)) for path in files), ())


def _images_at(
    text: str, settings: Path, folder: Folder, index: ImageIndex, problems: list[Problem]
) -> list[Path]:
    """The images in the folder or list that `text` names. Only its path's end need be right."""
    parts = [part for part in PureWindowsPath(text).parts if part != ".."]
    for start in range(len(parts)):
        wanted = name_key(os.sep + str(Path(*parts[start:])))
        if wanted.endswith(".txt"):
            for path in (p for p in folder.files(".txt") if name_key(str(p)).endswith(wanted)):
                found = {line: index.named(name, path) for line, name in text_lines(path)}
                missing = (line for line, image in found.items() if image is None)
                problems += [Problem("listed image not found", path, line) for line in missing]
                return list(dict.fromkeys(filter(None, found.values())))
        skipped = len(str(folder.root))
        images = [i for i in index.images if wanted + os.sep in name_key(str(i)[skipped:])]
        if images:
            return images
        if split_in(parts[start]):  # what follows would be the folder of any split
            break
    if parts and text.lower() not in ("null", "~"):
        problems.append(Problem("split not found", settings, None, text))
    return []


def parse(path: Path, names: Sequence[str] = ()) -> Sheet:
    """The objects in one label file: corners, longer polygons, or else all upright boxes."""
    labels: list[Label] = []
    for line, (first, *fields) in label_rows(path):
        if len(fields) > 7 and not is_number(fields[7]):
            raise DataError(
                f"{path}:{line}: this looks like a DOTA line (pixels, then a class name), "
                "but YOLO lines are 'index x1 y1 ... x4 y4' from 0 to 1"
            )
        index, *values = numbers([first, *fields], path, line)
        upright = len(values) == 4
        if not (upright or (len(values) > 7 and len(values) % 2 == 0)) or (
            labels and upright != (len(labels[0].outline) == 5)
        ):
            raise DataError(
                f"{path}:{line}: expected 'index x1 y1 x2 y2 x3 y3 x4 y4', "
                f"found {len(values) + 1} values"
            )
        if not index.is_integer() or index < 0 or (names and index >= len(names)):
            known = f"the names go from 0 to {len(names) - 1}" if names else "it comes first"
            raise DataError(f"{path}:{line}: {first} is not a class index; {known}")
        if max(map(abs, values)) > _FARTHEST:
            raise DataError(f"{path}:{line}: coordinates must run from 0 to 1, not be in pixels")
        name = names[int(index)] if names else str(int(index))
        labels.append(Label([*values, 0] if upright else values, name, 0, line))
    return Sheet(labels, in_shares=True)


def write(dataset: Dataset, root: Path) -> list[str]:
    """Write all splits, and ``data.yaml``."""
    outside = 0
    for split, scenes in dataset.splits.items():
        for scene in scenes:
            image = copy_image(scene, root / "images" / split)
            if scene.labelled:
                shares = (scene.quads / (scene.width, scene.height)).reshape(-1, 8)
                outside += int((abs(shares - 0.5) > 0.51).any(1).sum())
                lines = (
                    f"{index} {' '.join(f'{value:.9f}' for value in corners)}\n"
                    for index, corners in zip(scene.classes.tolist(), shares.tolist(), strict=True)
                )
                (root / "labels" / split).mkdir(parents=True, exist_ok=True)
                (root / "labels" / split / f"{image.stem}.txt").write_text("".join(lines))
    settings: dict[str, Any] = {split: f"images/{split}" for split in dataset.splits}
    settings["names"] = dict(enumerate(dataset.classes))
    text = yaml.safe_dump(settings, allow_unicode=True, sort_keys=False)
    (root / "data.yaml").write_text(text, encoding="utf-8")
    notes = []
    if count := dataset.difficult_objects:
        notes.append(f"YOLO has no 'difficult' flag: {count} difficult objects became ordinary.")
    if outside:
        notes.append(
            f"{outside} objects reach beyond their image, so beyond 0 to 1. They are not clipped, "
            "and Ultralytics may skip their images."
        )
    if "val" not in dataset.splits:
        notes.append("There is no val split, which Ultralytics needs: name one in data.yaml.")
    return notes
