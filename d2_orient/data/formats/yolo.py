"""Ultralytics' YOLO-OBB: lines of a class index and four corners, as shares of the image."""

from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ...errors import DataError
from ..records import Dataset, Problem
from .folders import Folder
from .listing import Entry, Label, LabelFile, Listing, Options
from .marks import DOTA_ROWS, YOLO_ROWS
from .outlines import report_if_all_upright
from .pairing import label_files, paired
from .parsing import is_number, label_rows, numbers
from .path_words import split_name
from .splitting import report_unlisted, split_by_lists, split_by_paths
from .writing import copy_image
from .yolo_settings import (
    ClassList,
    ClassLists,
    SplitPaths,
    all_settings_files,
    read_settings,
    settings_files,
)

NAME = "YOLO-OBB"
LAYOUT = "data.yaml with images/train and labels/train, or with train/images and train/labels"

_FARTHEST = 4  # image sides; a coordinate beyond that is in pixels
_ULTRALYTICS_SLACK = 0.01  # how far beyond 0 to 1 it lets an upright box's centre and sides go


def _is_in_labels(folder: Folder, path: Path) -> bool:
    return "labels" in map(str.lower, folder.position_of(path).folders)


def recognises(folder: Folder) -> bool:
    """Whether it has text files, and they are YOLO's or a YAML file names classes."""
    return folder.holds(YOLO_ROWS) or bool(
        settings_files(folder) and any(_is_in_labels(folder, p) for p in folder.files(".txt"))
    )


def read(folder: Folder, options: Options) -> Listing:
    """Split as the YAML files say, or else by paths. An image without labels is background."""
    listing = Listing(missing_means_empty=True)
    settings = {path: read_settings(path) for path in settings_files(folder)}
    others = (path for path in all_settings_files(folder) if path not in settings)
    listing.pass_over(others, "second YAML file in its folder")
    lists = ClassLists(folder, settings, listing)
    listing.classes = lists.classes
    if not listing.classes:
        listing.problems.append(Problem("no class names, so the indices stand in", folder.root))
    paths = SplitPaths(folder, listing)
    splits = [item for path, values in settings.items() for item in paths.of(path, values).items()]
    has_rows = folder.holds(YOLO_ROWS)

    def is_label_folder(files: list[Path]) -> bool:
        # Ultralytics' converter keeps DOTA's text in labels/train_original.
        return _is_in_labels(folder, files[0]) and not (has_rows and DOTA_ROWS.is_among(files[:5]))

    sources = label_files(folder, YOLO_ROWS, listing, is_label_folder)
    sources = [source for source in sources if source not in listing.consulted]
    entries = paired(
        folder, sources, lambda path: parse(path, lists.of(path), listing), YOLO_ROWS, listing
    )
    if any(images for _, images in splits):
        _follow_settings(folder, entries, splits, settings, listing)
    else:
        split_by_lists(folder, entries, listing)
    report_if_all_upright(entries, folder.root, listing)
    return listing


def _follow_settings(
    folder: Folder,
    entries: list[Entry],
    splits: list[tuple[str, list[Path]]],
    settings: dict[Path, dict[str, Any]],
    listing: Listing,
) -> None:
    """An image that a YAML file leaves out of a split that it names is left out."""
    by_image = {id(entry.image): entry for entry in entries if entry.image}
    members: dict[str, dict[int, Entry]] = {}
    for split, images in splits:
        members.setdefault(split, {}).update(
            {id(i): by_image[id(i)] for i in images if id(i) in by_image}
        )
    for split, found in members.items():
        if found:
            listing.add(split, found.values())
    named = {path.parent: {split_name(key) for key in values} for path, values in settings.items()}
    others = []
    for entry in entries:
        if not any(id(entry.image) in found for found in members.values()):
            parents = entry.image.parents if entry.image else ()
            keys = next((named[parent] for parent in parents if parent in named), set())
            split = (folder.split_of(entry.image) if entry.image else None) or "train"
            if split in keys and members.get(split):
                report_unlisted(entry, listing)
            else:
                others.append(entry)
    split_by_paths(folder, others, listing)


def parse(path: Path, classes: ClassList | None, listing: Listing) -> LabelFile:
    """The objects in one label file: corners, longer polygons or upright boxes."""
    labels, unused = [], dict[str, int]()
    for line, (first, *fields) in label_rows(path):
        if len(fields) > 7 and not is_number(fields[7]):
            raise DataError(
                f"{path}:{line}: this looks like a DOTA line (pixels, then a class name), "
                "but YOLO lines are 'index x1 y1 ... x4 y4' from 0 to 1"
            )
        index, *values = numbers([first, *fields], path, line)
        if len(values) > 4 and ((classes and classes.has_keypoints) or _has_keypoints(values)):
            values = values[:4]
            unused.setdefault("keypoints, left out: the upright boxes are read", line)
        elif len(values) > 8 and len(values) % 2 and 0 <= values[-1] <= 1:
            values.pop()
            unused.setdefault("rows that end in a score, which is not used", line)
        if len(values) != 4 and (len(values) < 8 or len(values) % 2):
            hint = "; after an upright box, an angle cannot be told from a score" * (
                len(values) == 5
            )
            raise DataError(
                f"{path}:{line}: expected 'index x1 y1 x2 y2 x3 y3 x4 y4', "
                f"found {len(values) + 1} values{hint}"
            )
        if not index.is_integer() or index < 0 or (classes and index not in classes.names):
            known = f"{classes.path.name} has {len(classes.names)}" if classes else "it comes first"
            raise DataError(f"{path}:{line}: {first} is not a class index; {known}")
        if max(map(abs, values)) > _FARTHEST:
            raise DataError(f"{path}:{line}: coordinates must run from 0 to 1, not be in pixels")
        name = classes.names[int(index)] if classes else str(int(index))
        labels.append(Label([*values, 0] if len(values) == 4 else values, name, 0, line))
    listing.problems += [Problem(kind, path, line) for kind, line in unused.items()]
    return LabelFile(labels, in_shares=True)


def _has_keypoints(values: list[float]) -> bool:
    """Whether a box is followed by triples of x, y and a visibility, which is 2 if in sight."""
    flags = values[6::3]
    return len(values) % 3 == 1 and 2 in flags and set(flags) <= {0, 1, 2}


def write(dataset: Dataset, root: Path) -> list[str]:
    """Write all splits, and ``data.yaml``."""
    dataset, notes = dataset.without_ignored()
    skipped, left_out = [], 0
    for split, scenes in dataset.splits.items():
        for scene in scenes:
            image = copy_image(scene, root / "images" / split)
            if scene.labelled:
                shares = scene.quads / (scene.width, scene.height)
                refused = _out_of_bounds(shares)
                kept = ~(refused & (scene.difficult > 1))  # such an object is not for training
                left_out += int((~kept).sum())
                skipped += [image.name] if refused[kept].any() else []
                columns = scene.classes[kept].tolist(), shares[kept].reshape(-1, 8).tolist()
                rows = zip(*columns, strict=True)
                lines = (f"{i} {' '.join(f'{value:.9f}' for value in quad)}\n" for i, quad in rows)
                (root / "labels" / split).mkdir(parents=True, exist_ok=True)
                (root / "labels" / split / f"{image.stem}.txt").write_text("".join(lines))
    settings: dict[str, Any] = {split: f"images/{split}" for split in dataset.splits}
    if list(dataset.splits) == ["train"] and not dataset.splits["train"][1:]:
        settings["val"] = settings["train"]  # Ultralytics needs one, and one image cannot be split
    settings["names"] = dict(enumerate(dataset.classes))
    text = yaml.safe_dump(settings, allow_unicode=True, sort_keys=False)
    (root / "data.yaml").write_text(text, encoding="utf-8")
    if left_out:
        notes.append(
            f"{left_out} objects with 'difficult' 2 that lie mostly outside their image are not "
            "written, since Ultralytics would skip the whole image."
        )
    if count := dataset.difficult_objects - left_out:
        notes.append(f"YOLO has no 'difficult' flag: {count} difficult objects became ordinary.")
    if skipped:
        notes.append(
            f"Ultralytics will skip {len(skipped)} images, such as {skipped[0]}: each has an "
            "object that is larger than the image or has its centre outside, and corners are not "
            "clipped."
        )
    notes += [
        f"There is no {split} split, which Ultralytics needs: name one in data.yaml."
        for split in ("train", "val")
        if split not in settings
    ]
    return notes


def _out_of_bounds(shares: np.ndarray) -> np.ndarray:
    """Ultralytics tests the centre and sides of the upright box around each object."""
    low, high = shares.min(1), shares.max(1)
    boxes = np.hstack([(low + high) / 2, high - low])
    return (abs(boxes - 0.5) > 0.5 + _ULTRALYTICS_SLACK).any(1)
