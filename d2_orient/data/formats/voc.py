"""XML in the style of Pascal VOC, as roLabelImg, labelImg2, CVAT, DIOR-R and SSDD extend it."""

import math
from collections.abc import Callable
from pathlib import Path

from ...errors import DataError
from .angles import unused_angle, unused_xml_angle
from .folders import Folder, Mark
from .listing import Label, LabelFile, Listing, Options
from .outlines import upright_box
from .pairing import label_files, paired
from .parsing import Element, child_numbers, child_texts, difficulty, numbers, read_xml, stated_size
from .splitting import split_by_lists

NAME = "VOC XML"
LAYOUT = "an XML file an image (roLabelImg, labelImg2, CVAT, DIOR-R, SSDD), with any ImageSets/Main"

_NUMBERED = ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")
_NAMED = tuple(
    f"{axis}_{corner}"
    for corner in ("left_top", "right_top", "right_bottom", "left_bottom")
    for axis in "xy"
)
_CENTRED = ("cx", "cy", "w", "h", "angle")
_UPRIGHT = ("xmin", "ymin", "xmax", "ymax")
_NO_AREA = {"point", "points", "keypoints", "line", "polyline"}
_MARK = Mark(".xml", rb"<annotation[\s>]")


def recognises(folder: Folder) -> bool:
    """Whether its XML files open with ``<annotation>``."""
    return folder.holds(_MARK)


def read(folder: Folder, options: Options) -> Listing:
    """Split by the lists in ``ImageSets/Main``, or else by paths."""
    return read_files(folder, parse)


def read_files(folder: Folder, parse_file: Callable[[Path], LabelFile]) -> Listing:
    """Pair and split the files that open with ``<annotation>``."""
    listing = Listing()
    sources = label_files(folder, _MARK, listing)
    split_by_lists(folder, paired(folder, sources, parse_file, _MARK, listing), listing)
    return listing


def image_size(root: Element) -> tuple[float, float] | None:
    """The size that a file states for its image."""
    return stated_size(root.findtext("size/width"), root.findtext("size/height"))


def parse(path: Path) -> LabelFile:
    """The objects in one label file."""
    root = read_xml(path, "annotation")
    labels = [read_object(item, path) for item in root.iter("object")]
    from_rolabelimg = root.find("object/type") is not None
    return LabelFile(labels, image_size(root), ignores_exif=from_rolabelimg)


def read_object(item: Element, path: Path) -> Label:
    """One ``<object>``."""
    shapes, line = {child.tag: child for child in item}, item.sourceline
    texts = {tag: child.text for tag, child in shapes.items()}
    if not (name := (texts.get("name") or "").strip()):
        raise DataError(f"{path}:{line}: <object> has no <name> value")
    rotation, attributes = None, {}
    if "attributes" in shapes:  # CVAT's, among them the degrees clockwise about the centre
        pairs = map(child_texts, shapes["attributes"])
        attributes = {pair.get("name", "").lower(): pair.get("value") for pair in pairs}
        rotation = attributes.pop("rotation", None)
        texts |= attributes
    outline, angle = _outline(item, shapes, path), None
    if shapes.keys().isdisjoint(("robndbox", "rotated_bndbox")):
        if rotation and len(outline) == 5:
            outline[4] = -numbers([rotation], path, line)[0]
        angle = unused_xml_angle(item) or unused_angle(attributes)
    return Label(outline, name, difficulty(texts.get("difficult"), path, line), line, "", angle)


def _outline(item: Element, shapes: dict[str, Element], path: Path) -> list[float]:
    if "rotated_bndbox" in shapes:  # SSDD, whose centre form beside the corners is rounded
        return child_numbers(shapes["rotated_bndbox"], _NUMBERED, path)
    if "robndbox" in shapes:
        box = shapes["robndbox"]
        if len(box) and box[0].tag in _NAMED:  # DIOR-R
            return child_numbers(box, _NAMED, path)
        *values, clockwise_radians = child_numbers(box, _CENTRED, path)
        if abs(clockwise_radians) > 2 * math.pi + 0.01:
            raise DataError(
                f"{path}:{box.sourceline}: <angle> is {clockwise_radians:g}, which looks like "
                "degrees, but <robndbox> takes radians"
            )
        return [*values, -math.degrees(clockwise_radians)]
    if "polygon" in shapes:  # Roboflow, beside an upright box
        count = max(3, len(shapes["polygon"]) // 2)
        tags = [f"{axis}{number + 1}" for number in range(count) for axis in "xy"]
        return child_numbers(shapes["polygon"], tags, path)
    if "bndbox" in shapes:
        if len(shapes["bndbox"]) >= len(_NUMBERED) and shapes["bndbox"].find("x3") is not None:
            first = int(shapes["bndbox"].find("x0") is None)  # corners, counted from 0 or from 1
            tags = [f"{axis}{first + number}" for number in range(4) for axis in "xy"]
            return child_numbers(shapes["bndbox"], tags, path)
        return upright_box(*child_numbers(shapes["bndbox"], _UPRIGHT, path))
    if shapes.keys() & _NO_AREA:
        return []
    raise DataError(
        f"{path}:{item.sourceline}: <object> has no <robndbox>, <rotated_bndbox> or <bndbox>"
    )
