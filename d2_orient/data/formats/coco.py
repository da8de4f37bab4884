"""COCO: one JSON file a split, with polygons, masks or rotated boxes."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.structures import BoxMode

from ... import geometry
from ...errors import DataError
from ..records import Dataset, Problem
from .angles import turns_clockwise, unused_angle
from .folders import Folder, Mark
from .listing import Entry, Label, LabelFile, Listing, Options
from .outlines import decoded_runs, mask_outline, report_if_all_upright, upright_box
from .pairing import Listed, located
from .parsing import JsonFile, difficulty, numbers, place, stated_size
from .path_words import split_in
from .splitting import split_by_paths
from .writing import copy_image

NAME = "COCO"
LAYOUT = "a JSON file a split, named for it or in its folder, with the images"

_MARK = Mark(".json", rb'"(categories|annotations)"\s*:\s*\[', rb'"images"\s*:\s*\[')
_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_")


class _Undeclared(list[float]):
    """A box of five values whose file does not say which way its angle turns."""


def recognises(folder: Folder) -> bool:
    """Whether a JSON file in it lists images, and annotations or categories."""
    return folder.holds(_MARK)


def read(folder: Folder, options: Options) -> Listing:
    """Split by the names or folders of the JSON files, or else by the images' paths."""
    listing, listed, files = Listing(), [], folder.marked(_MARK)
    for path in [path for path in files if not path.name.startswith(_OTHER_TASKS)] or files:
        with listing.reading(path):
            classes, images = _parse(JsonFile(path))
            listing.classes += tuple(name for name in classes if name not in listing.classes)
            listed += images
    entries = located(folder, listed, listing)
    _settle_angles(entries, listing)
    report_if_all_upright(entries, files[0] if len(files) == 1 else folder.root, listing)
    split_by_paths(folder, entries, listing)
    return listing


def _settle_angles(entries: list[Entry], listing: Listing) -> None:
    """Tools disagree on which way the fifth value turns, so the images are asked."""
    outlines = ((label.outline for label in entry.label_file.labels) for entry in entries)
    boxes = [[box for box in found if isinstance(box, _Undeclared)] for found in outlines]
    turned = [
        (e, found) for e, found in zip(entries, boxes, strict=True) if any(b[4] for b in found)
    ]
    clockwise = turns_clockwise((entry.image, found) for entry, found in turned if entry.image)
    if clockwise:
        kind = "angles read as degrees clockwise, which is the sign that fits the images"
        for box in (box for _, found in turned for box in found):
            box[4] = -box[4]
    elif clockwise is None:
        kind = (
            "sign of the angles assumed: they are read as degrees counter-clockwise, "
            'which "bbox_mode": 4 would confirm'
        )
    else:
        return
    sources = dict.fromkeys(entry.source for entry, _ in turned if entry.source)
    listing.problems += [Problem(kind, source) for source in sources]


def id_text(value: Any) -> str:
    """An id as text. A table's export may have written 1 as 1.0."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def category_names(file: JsonFile) -> dict[str, str]:
    """The name of each category, by its id and in the order of the ids."""
    with file.reading("a category", None):
        categories = [category for category, _ in file.entries("categories", "name")]
        categories.sort(key=lambda category: int(category["id"]))
        if any(category["name"] in (None, "") for category in categories):
            raise ValueError("it has no name")
        return {str(int(category["id"])): str(category["name"]) for category in categories}


def _parse(file: JsonFile) -> tuple[tuple[str, ...], list[Listed]]:
    path, names, split = file.path, category_names(file), split_in(file.path.stem)
    paths, label_files = {}, {}
    for record, line in file.entries("images", "file_name"):
        with file.reading("an image", line):
            name, key = record["file_name"], id_text(record["id"])
            if key in label_files:
                raise DataError(f"{place(path, line)}: two images have the id {key}")
            if not isinstance(name, str):
                raise TypeError("its file_name is no text")
            paths[key] = name
            label_files[key] = LabelFile([], stated_size(record.get("width"), record.get("height")))
    if "annotations" not in file.contents:  # the list of an unlabelled test split
        return tuple(names.values()), [Listed(path, name, None, split) for name in paths.values()]
    used, angles, records = set(), [], file.entries("annotations", "category_id")
    # Some tools set iscrowd on every mask, since COCO's own masks all have it. CVAT is one, and
    # may mix them with other shapes; its annotations all have attributes.
    all_crowds = all(isinstance(r, dict) and r.get("iscrowd") == 1 for r, _ in records)
    for number, (record, line) in enumerate(records, 1):
        with file.reading(f"annotation {number}", line):
            item = f"annotation id {record['id']}" if "id" in record else f"annotation {number}"
            image_id, category = id_text(record["image_id"]), id_text(record["category_id"])
            for key, known, kind in (image_id, label_files, "image"), (category, names, "category"):
                if key not in known:
                    raise DataError(f"{place(path, line)}: {item} names no known {kind}: {key}")
            if has_attributes := isinstance(record.get("attributes"), dict):
                record = record["attributes"] | record
            outline = _polygon(record, path, line) or _box(record, path, line)
            if isinstance(outline, _Undeclared):
                angles.append(abs(outline[4]))
            is_mask = isinstance(record.get("segmentation"), dict)
            is_crowd = record.get("iscrowd") == 1 and not (
                is_mask and (all_crowds or has_attributes)
            )
            flag = 2 if is_crowd or record.get("ignore") == 1 else record.get("difficult")
            angle = unused_angle(record, used="rotation" if len(outline) == 5 else "")
            label = Label(outline, names[category], difficulty(flag, path, line), line, item, angle)
            label_files[image_id].labels.append(label)
            used.add(category)
    if 0 < max(angles, default=0) <= 2 * math.pi:
        raise DataError(
            f"{path}: the angles of its boxes are all so small that they may be radians. Boxes of "
            "five values are read as (cx, cy, w, h, degrees counter-clockwise): if they are that, "
            'give each annotation "bbox_mode": 4, and otherwise a "segmentation" of its corners'
        )
    parents = {str(c.get("supercategory")) for c in file.contents["categories"] if c["id"] != 0}
    if "0" not in used and names.get("0") in parents:  # Roboflow's heading over the real classes
        del names["0"]
    return tuple(names.values()), [
        Listed(path, paths[key], label_files[key], split) for key in paths
    ]


def _polygon(record: dict[str, Any], path: Path, line: int | None) -> list[float]:
    parts = record.get("segmentation") or record.get("poly") or []
    if isinstance(parts, dict):
        return mask_outline(decoded_runs(parts["counts"], *parts["size"]))
    if not isinstance(parts, list):
        raise TypeError("its segmentation is no list")
    parts = parts if all(isinstance(part, list) for part in parts) else [parts]
    if sum(map(len, parts)) < 6 or not any(map(any, parts)):  # a placeholder, such as [[0.0]]
        return []
    if any(len(part) % 2 for part in parts):
        raise ValueError("its polygon has an odd number of coordinates")
    return numbers([value for part in parts for value in part], path, line)


def _box(record: dict[str, Any], path: Path, line: int | None) -> list[float]:
    box, mode = record.get("bbox") or [], record.get("bbox_mode")
    if not isinstance(box, list) or len(box) not in (0, 4, 5, 8):
        raise ValueError("its bbox needs 4, 5 or 8 numbers")
    box = numbers(box, path, line)
    if len(box) != 4:
        return _Undeclared(box) if len(box) == 5 and mode is None else box
    (clockwise,) = numbers([record.get("rotation") or 0], path, line)  # CVAT's, in degrees
    x, y, x1, y1 = box
    if mode != BoxMode.XYXY_ABS:
        x1, y1 = x + x1, y + y1
    return upright_box(x, y, x1, y1, clockwise)


def write(dataset: Dataset, root: Path) -> list[str]:
    """Write all splits. Each object is a polygon of four corners, with its upright box."""
    dataset, notes = dataset.without_ignored()
    categories = [{"id": i, "name": name} for i, name in enumerate(dataset.classes, 1)]
    (root / "annotations").mkdir()
    for split, scenes in dataset.splits.items():
        images: list[dict[str, Any]] = []
        annotations: list[dict[str, Any]] = []
        for image_id, scene in enumerate(scenes, 1):
            name, size = copy_image(scene, root / split).name, (scene.width, scene.height)
            images.append({"id": image_id, "file_name": name, "width": size[0], "height": size[1]})
            boxes = np.hstack([scene.quads.min(1), np.ptp(scene.quads, axis=1)]).round(3).tolist()
            areas = geometry.signed_area(torch.from_numpy(scene.quads)).abs().tolist()
            for (corners, index, flag), box, area in zip(
                scene.objects(), boxes, areas, strict=True
            ):
                annotations.append(
                    {
                        "id": len(annotations) + 1,
                        "image_id": image_id,
                        "category_id": index + 1,
                        "segmentation": [[round(value, 3) for value in corners]],
                        "bbox": box,
                        "area": round(area, 3),
                        "iscrowd": 0,
                        "difficult": flag,
                    }
                )
        contents = {"info": {}, "images": images, "categories": categories}
        if any(scene.labelled for scene in scenes):
            contents["annotations"] = annotations
        (root / "annotations" / f"instances_{split}.json").write_text(json.dumps(contents))
    if count := dataset.difficult_objects:
        notes.append(
            f"COCO has no 'difficult' flag. That of {count} objects is kept in an extra field, "
            "which other tools ignore."
        )
    return notes
