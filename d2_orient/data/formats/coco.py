"""COCO: one JSON file a split, with polygons, masks or rotated boxes."""

import json
import math
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import torch
from detectron2.structures import BoxMode

from ... import geometry
from ...errors import DataError
from ..records import Dataset
from .folders import Folder, ImageIndex, mentions, split_in
from .listing import Entry, Label, Listing, Options, Sheet
from .outlines import decoded_runs, mask_outline, upright_box
from .parsing import JsonFile, difficulty, numbers, place, stated_size
from .writing import copy_image

NAME = "COCO"
LAYOUT = "a JSON file a split, named for it or in its folder, with the images"

_MARK = rb'"(categories|annotations)"\s*:\s*\['


def recognises(folder: Folder) -> bool:
    """Whether a JSON file in it has annotations or categories."""
    return folder.holds(".json", _MARK)


def read(folder: Folder, options: Options) -> Listing:
    """Split by the names or folders of the JSON files, or else by the images' folders."""
    listing, index = Listing(), ImageIndex(folder.images())
    files = [path for path in folder.files(".json") if mentions(path, _MARK)]
    seen: dict[tuple[str | None, Path], Path] = {}
    for path in [path for path in files if not path.name.startswith(("captions_", "person_k"))]:
        split = split_in(path.stem) or folder.split_of(path)
        classes, entries = _parse(JsonFile(path), index)
        listing.classes += classes
        for image in (entry.image for entry in entries if entry.image):
            if first := seen.get((split, image)):
                raise DataError(f"{image} is listed twice, by {first} and {path}: keep one")
            seen[split, image] = path
        if split:
            listing.add(split, entries)
        else:
            listing.split_by_folders(folder, entries)
    listing.add_unlabelled(folder, index)
    return listing


def _parse(file: JsonFile, index: ImageIndex) -> tuple[tuple[str, ...], list[Entry]]:
    path, entries = file.path, {}
    with file.reading("a category", None):
        categories = [category for category, _ in file.entries("categories", "name")]
        categories.sort(key=lambda category: int(category["id"]))
        names = {str(category["id"]): str(category["name"]) for category in categories}
        if any(category["name"] in (None, "") for category in categories):
            raise ValueError("it has no name")
        parents = {str(category.get("supercategory")) for category in categories[1:]}
    for record, line in file.entries("images", "file_name"):
        with file.reading("an image", line):
            name, key = record["file_name"], str(record["id"])
            if key in entries:
                raise DataError(f"{place(path, line)}: two images have the id {key}")
            image = index.named(name, path)
            sheet = Sheet([], stated_size(record.get("width"), record.get("height")))
            entries[key] = Entry((image or PureWindowsPath(name)).stem, image, path, sheet)
    if "annotations" not in file.contents:  # the list of an unlabelled test split
        return tuple(names.values()), [e._replace(source=None) for e in entries.values() if e.image]
    used, angles = set(), []
    for number, (record, line) in enumerate(file.entries("annotations", "category_id"), 1):
        with file.reading(f"annotation {number}", line):
            item = f"annotation id {record['id']}" if "id" in record else f"annotation {number}"
            image_id, category = str(record["image_id"]), str(record["category_id"])
            for key, known, kind in (image_id, entries, "image"), (category, names, "category"):
                if key not in known:
                    raise DataError(f"{place(path, line)}: {item} names no known {kind}: {key}")
            attributes = record.get("attributes")
            record = (attributes if isinstance(attributes, dict) else {}) | record
            outline = _polygon(record, path, line) or _box(record, path, line)
            if len(outline) == 5 == len(record["bbox"]) and "bbox_mode" not in record:
                angles.append(abs(outline[4]))
            flag = 2 if record.get("iscrowd") == 1 else record.get("difficult")
            label = Label(outline, names[category], difficulty(flag, path, line), line, item)
            entries[image_id].sheet.labels.append(label)
            used.add(category)
    if 0 < max(angles, default=0) <= 2 * math.pi:
        raise DataError(
            f"{path}: the angles of its boxes are all so small that they may be radians. Boxes of "
            "five values are read as (cx, cy, w, h, degrees counter-clockwise): if they are that, "
            'give each annotation "bbox_mode": 4, and otherwise a "segmentation" of its corners'
        )
    if "0" not in used and names.get("0") in parents:  # Roboflow's heading over the real classes
        del names["0"]
    return tuple(names.values()), list(entries.values())


def _polygon(record: dict[str, Any], path: Path, line: int | None) -> list[float]:
    parts = record.get("segmentation") or []
    if isinstance(parts, dict):
        return mask_outline(decoded_runs(parts["counts"], *parts["size"]))
    if not isinstance(parts, list):
        raise TypeError("its segmentation is no list")
    parts = parts if all(isinstance(part, list) for part in parts) else [parts]
    if any(len(part) % 2 for part in parts):
        raise ValueError("its polygon has an odd number of coordinates")
    return numbers([value for part in parts for value in part], path, line)


def _box(record: dict[str, Any], path: Path, line: int | None) -> list[float]:
    box, mode = record["bbox"], record.get("bbox_mode")
    if not isinstance(box, list) or len(box) not in (4, 5):
        raise ValueError("its bbox needs 4 or 5 numbers")
    box = numbers(box, path, line)
    if len(box) == 5:
        return box
    (clockwise,) = numbers([record.get("rotation") or 0], path, line)  # CVAT's, in degrees
    x, y, x1, y1 = box
    if mode != BoxMode.XYXY_ABS:
        x1, y1 = x + x1, y + y1
    return upright_box(x, y, x1, y1, clockwise)


def write(dataset: Dataset, root: Path) -> list[str]:
    """Write all splits. Each object is a polygon of four corners, with its upright box."""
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
        return [
            f"COCO has no 'difficult' flag. That of {count} objects is kept in an extra field, "
            "which other tools ignore."
        ]
    return []
