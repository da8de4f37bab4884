"""XML in the style of Pascal VOC, as roLabelImg, labelImg2, DIOR-R and SSDD extend it."""

import math
from pathlib import Path

from ...errors import DataError
from .folders import Folder, find_folder
from .listing import Label, Listing, Options, Sheet
from .outlines import upright_box
from .parsing import Element, child_numbers, child_texts, difficulty, read_xml, stated_size

NAME = "VOC XML"
LAYOUT = "an XML file an image (roLabelImg, labelImg2, DIOR-R, SSDD), with any ImageSets/Main"

_NUMBERED = ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")
_NAMED = tuple(
    f"{axis}_{corner}"
    for corner in ("left_top", "right_top", "right_bottom", "left_bottom")
    for axis in "xy"
)
_CENTRED = ("cx", "cy", "w", "h", "angle")
_UPRIGHT = ("xmin", "ymin", "xmax", "ymax")
_UPRIGHT_COPIES = "horizontal bounding boxes"  # DIOR's folder beside the oriented labels


def recognises(folder: Folder) -> bool:
    """Whether its XML files open with ``<annotation>``."""
    return folder.holds(".xml", rb"<annotation[\s>]")


def read(folder: Folder, options: Options) -> Listing:
    """Split by the lists in ``ImageSets/Main``, or else by folders."""
    root, listing = folder.root, Listing()
    labels = find_folder(root, "Annotations")
    images = folder.images(labels and find_folder(root, "JPEGImages", "images"))
    sources = folder.files(".xml", under=labels)
    sources = [path for path in sources if path.parent.name.lower() != _UPRIGHT_COPIES]
    entries = listing.pair(folder, images, sources, parse)
    listing.split_by_lists(
        folder, entries, find_folder(root, "ImageSets/Main", "ImageSets", "Main")
    )
    return listing


def parse(path: Path) -> Sheet:
    """The objects in one label file."""
    root, labels = read_xml(path, "annotation"), []
    for item in root.iter("object"):
        texts, line = child_texts(item), item.sourceline
        if not texts.get("name"):
            raise DataError(f"{path}:{line}: <object> has no <name> value")
        flag = difficulty(texts.get("difficult"), path, line)
        labels.append(Label(_outline(item, path), texts["name"], flag, line))
    size = stated_size(root.findtext("size/width"), root.findtext("size/height"))
    from_rolabelimg = root.find("object/type") is not None
    return Sheet(labels, size, ignores_exif=from_rolabelimg)


def _outline(item: Element, path: Path) -> list[float]:
    shapes = {child.tag: child for child in item}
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
        return upright_box(*child_numbers(shapes["bndbox"], _UPRIGHT, path))
    raise DataError(
        f"{path}:{item.sourceline}: <object> has no <robndbox>, <rotated_bndbox> or <bndbox>"
    )
