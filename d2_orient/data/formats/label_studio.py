"""Label Studio's JSON and JSON-MIN exports: a list of tasks, with shapes in per cent."""

import math
import re
from collections import defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ...errors import DataError
from ..rasters import IMAGE_SUFFIXES
from ..records import Problem
from .angles import unused_angle
from .folders import Folder, Mark
from .listing import Label, LabelFile, Listing, Options
from .pairing import Listed, located
from .parsing import JsonFile, numbers, stated_size
from .path_words import split_in
from .splitting import split_by_paths

NAME = "Label Studio"
LAYOUT = "the JSON or JSON-MIN export, with the images"

_MARK = Mark(".json", rb'"original_width"\s*:')
_LOCAL_FILES = re.compile(r".*[?&]d=")  # /data/local-files/?d=site/a.png


def recognises(folder: Folder) -> bool:
    """Whether a JSON file in it has Label Studio's regions."""
    return folder.holds(_MARK)


def read(folder: Folder, options: Options) -> Listing:
    """Split by the names or folders of the JSON files, or else by the images' paths."""
    listing, listed = Listing(), []
    for path in folder.marked(_MARK):
        with listing.reading(path):
            listed += _tasks(JsonFile(path), listing)
    split_by_paths(folder, located(folder, listed, listing), listing)
    return listing


def _tasks(file: JsonFile, listing: Listing) -> list[Listed]:
    tasks, listed = file.contents if isinstance(file.contents, list) else [file.contents], []
    for number, task in enumerate(tasks, 1):
        with file.reading(f"task {number}", None):
            item = f"task {task.get('id', number)}"
            regions = _regions(task, file.path, item, listing)
            label_file = None if regions is None else _sheet(regions, file.path, item)
            image = _image_path(task.get("data", task))
            listed.append(Listed(file.path, image, label_file, split_in(file.path.stem)))
    return listed


def _image_path(data: dict[str, Any]) -> str:
    """The field that holds the image is named by the project's own settings."""
    for value in data.get("image"), *data.values():
        if isinstance(value, str):
            path = unquote(re.split(r"[?&]", _LOCAL_FILES.sub("", value))[0])
            if path.lower().endswith(IMAGE_SUFFIXES):
                return path
    raise ValueError("it names no image file")


def _regions(
    task: dict[str, Any], path: Path, item: str, listing: Listing
) -> list[dict[str, Any]] | None:
    """The fields of each region, or None if nobody has labelled the task."""
    if "data" not in task:  # JSON-MIN
        lists = (value for value in task.values() if isinstance(value, list))
        return [
            r for found in lists for r in found if isinstance(r, dict) and "original_width" in r
        ]
    done = [
        a
        for a in task.get("annotations", task.get("completions", []))
        if not a.get("was_cancelled")
    ]
    if not done:
        return None
    if len(done) > 1:
        kind = "task labelled several times, of which the ground truth or else the last is read"
        listing.problems.append(Problem(kind, path, None, item))
    chosen = max(
        reversed(done), key=lambda a: (bool(a.get("ground_truth")), a.get("updated_at") or "")
    )
    regions: dict[object, dict[str, Any]] = defaultdict(dict)
    for number, result in enumerate(chosen["result"]):
        if "original_width" in result:  # a shape and its labels may be two results with one id
            regions[result.get("id", number)] |= result | result["value"]
    return list(regions.values())


def _sheet(regions: list[dict[str, Any]], path: Path, task: str) -> LabelFile:
    labels, size = [], None
    for number, region in enumerate(regions, 1):
        item = f"{task}, region {number}"
        size = size or stated_size(region["original_width"], region["original_height"])
        if size is None:
            raise ValueError("its image has no size")
        names = [n for key, found in region.items() if key.endswith("labels") for n in found]
        if len(set(names)) > 1:
            raise DataError(f"{path}: {item} has several classes, {names}: keep one")
        name = str(names[0] if names else region.get("from_name", "object"))
        flag = int("difficult" in (str(choice).lower() for choice in region.get("choices", ())))
        angle = unused_angle(region, used="rotation")
        labels.append(Label(_outline(region, size, path), name, flag, None, item, angle))
    return LabelFile(labels, size)


def _outline(region: dict[str, Any], size: tuple[float, float], path: Path) -> list[float]:
    def pixels(*per_cent: Any) -> list[float]:
        return [value * size[i % 2] / 100 for i, value in enumerate(numbers(per_cent, path, None))]

    (clockwise,) = numbers([region.get("rotation") or 0], path, None)
    if "points" in region:
        return pixels(*(value for x, y in region["points"] for value in (x, y)))
    if "radiusX" in region:  # an ellipse, turned about its centre
        x, y, rx, ry = pixels(*(region[key] for key in ("x", "y", "radiusX", "radiusY")))
        return [x, y, 2 * rx, 2 * ry, -clockwise]
    if "height" in region:  # a rectangle, turned about its first corner
        x, y, width, height = pixels(*(region[key] for key in ("x", "y", "width", "height")))
        cos, sin = math.cos(math.radians(clockwise)), math.sin(math.radians(clockwise))
        x, y = x + (width * cos - height * sin) / 2, y + (width * sin + height * cos) / 2
        return [x, y, abs(width), abs(height), -clockwise]
    return []
