"""LabelMe, and X-AnyLabeling after it: one JSON file an image."""

import base64
import io
import math
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from .folders import Folder, mentions
from .listing import Label, Listing, Options, Sheet
from .outlines import mask_outline, upright_box
from .parsing import JsonFile, difficulty, numbers, stated_size

NAME = "LabelMe"
LAYOUT = "a JSON file an image"

_MARK = rb'"shapes"\s*:'


def recognises(folder: Folder) -> bool:
    """Whether its JSON files have shapes."""
    return folder.holds(".json", _MARK)


def read(folder: Folder, options: Options) -> Listing:
    """Split by folders."""
    listing, images = Listing(), folder.images()
    stems = {image.stem for image in images}
    sources = [
        path for path in folder.files(".json") if path.stem in stems or mentions(path, _MARK)
    ]
    listing.split_by_folders(folder, listing.pair(folder, images, sources, parse))
    return listing


def parse(path: Path) -> Sheet:
    """The shapes in one label file."""
    file, labels = JsonFile(path), []
    for number, (shape, line) in enumerate(file.entries("shapes", "points"), 1):
        with file.reading(item := f"shape {number}", line):
            points = numbers([value for x, y in shape["points"] for value in (x, y)], path, line)
            flag = shape.get("difficult") or (shape.get("flags") or {}).get("difficult")
            name = "" if shape["label"] is None else str(shape["label"])
            outline = _outline(shape, points)
            labels.append(Label(outline, name, difficulty(flag, path, line), line, item))
    return Sheet(labels, stated_size(*map(file.contents.get, ("imageWidth", "imageHeight"))))


def _outline(shape: dict[str, Any], points: list[float]) -> list[float]:
    kind = (shape.get("shape_type") or "polygon").strip().lower()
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
