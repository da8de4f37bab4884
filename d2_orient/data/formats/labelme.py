"""LabelMe, and X-AnyLabeling after it: one JSON file an image."""

import base64
import io
import json
import math
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..records import Dataset
from .angles import unused_angle
from .folders import Folder, Mark
from .listing import Label, LabelFile, Listing, Options
from .outlines import joined, mask_outline, upright_box
from .pairing import label_files, paired
from .parsing import JsonFile, difficulty, numbers, stated_size
from .splitting import split_by_lists
from .writing import copy_image, turned_boxes

NAME = "LabelMe"
LAYOUT = "a JSON file an image"

_MARK = Mark(".json", rb'"shapes"\s*:')


def recognises(folder: Folder) -> bool:
    """Whether its JSON files have shapes."""
    return folder.holds(_MARK)


def read(folder: Folder, options: Options) -> Listing:
    """Split by any lists, or else by paths."""
    listing = Listing()
    sources = label_files(folder, _MARK, listing)
    split_by_lists(folder, paired(folder, sources, parse, _MARK, listing), listing)
    return listing


def parse(path: Path) -> LabelFile:
    """The objects in one label file. Polygons of one label and ``group_id`` are one object."""
    file, labels, groups = JsonFile(path), [], []
    for number, (shape, line) in enumerate(file.entries("shapes", "points"), 1):
        with file.reading(item := f"shape {number}", line):
            points = numbers([value for x, y in shape["points"] for value in (x, y)], path, line)
            fields = (shape.get("attributes") or {}) | shape
            flag = fields.get("difficult") or (shape.get("flags") or {}).get("difficult")
            name = "" if shape["label"] is None else str(shape["label"])
            kind = (shape.get("shape_type") or "polygon").strip().lower()
            outline, angle = _outline(shape, kind, points), unused_angle(fields)
            labels.append(Label(outline, name, difficulty(flag, path, line), line, item, angle))
            group = shape.get("group_id") if kind in ("polygon", "mask") else None
            groups.append(None if group is None else str(group))
    labels = joined(labels, groups)
    return LabelFile(labels, stated_size(*map(file.contents.get, ("imageWidth", "imageHeight"))))


def _outline(shape: dict[str, Any], kind: str, points: list[float]) -> list[float]:
    if kind == "circle":
        x, y, *rim = points
        diameter = 2 * math.dist((x, y), rim)
        return [x, y, diameter, diameter, 0]
    if kind == "rectangle" and len(points) == 4:
        return upright_box(*points)
    if kind == "mask":
        try:
            mask = np.asarray(Image.open(io.BytesIO(base64.b64decode(shape["mask"]))).convert("L"))
        except (OSError, SyntaxError, Image.DecompressionBombError) as error:
            raise ValueError("its mask is no image") from error
        return mask_outline(mask, *points[:2])
    closed = ("polygon", "rectangle", "rotation", "oriented_rectangle", "quadrilateral")
    return points if kind in closed else []


def write(dataset: Dataset, root: Path) -> list[str]:
    """Write a file beside each image. Rectangles become X-AnyLabeling's rotated ones."""
    dataset, notes = dataset.without_ignored()
    for split, scenes in dataset.splits.items():
        for scene in scenes:
            image, shapes = copy_image(scene, root / split), []
            objects = zip(scene.objects(), turned_boxes(scene.quads), strict=True)
            for (corners, index, flag), box in objects:
                kind = {"shape_type": "rotation", "direction": box[4]} if box else {}
                points = np.reshape(corners, (4, 2)).round(3).tolist()
                shape = {"label": dataset.classes[index], "points": points, "shape_type": "polygon"}
                shapes.append(shape | kind | {"group_id": None, "difficult": flag > 0, "flags": {}})
            about = {"version": "2.4.0", "flags": {}, "shapes": shapes, "imagePath": image.name}
            size = {"imageHeight": scene.height, "imageWidth": scene.width}
            contents = {**about, "imageData": None, **size}
            if scene.labelled:
                image.with_suffix(".json").write_text(json.dumps(contents, indent=1))
    if any((scene.difficult > 1).any() for scene in dataset.scenes):
        notes.append("X-AnyLabeling's 'difficult' is true or false, so a flag of 2 became 1.")
    return notes
