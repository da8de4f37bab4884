"""CVAT for images 1.1: one XML file for a whole task."""

from pathlib import Path, PureWindowsPath

from ...errors import DataError
from .folders import Folder, ImageIndex, mentions, split_in
from .listing import Entry, Label, Listing, Options, Sheet
from .outlines import decoded_runs, mask_outline, upright_box
from .parsing import Element, difficulty, numbers, read_xml, stated_size

NAME = "CVAT"
LAYOUT = "annotations.xml, exported as 'CVAT for images', with the images"

_MARK = rb"<annotations[\s>]"


def recognises(folder: Folder) -> bool:
    """Whether an XML file in it opens with ``<annotations>``."""
    return folder.holds(".xml", _MARK)


def read(folder: Folder, options: Options) -> Listing:
    """Split by each image's subset, or else by folders."""
    listing, index = Listing(), ImageIndex(folder.images())
    for path in (path for path in folder.files(".xml") if mentions(path, _MARK)):
        root = read_xml(path, "annotations")
        if (track := root.find("track")) is not None:
            raise DataError(
                f"{path}:{track.sourceline}: this is 'CVAT for video'; "
                "export the task as 'CVAT for images'"
            )
        listing.classes += tuple(
            label.findtext("name", "")
            for label in root.iterfind("meta//labels/label")
            if label.findtext("type") != "tag" and label.findtext("name", "").strip()
        )
        for element in root.iter("image"):
            name, subset = _attribute(element, "name", path), element.get("subset", "")
            labels = [_label(shape, path) for shape in element if shape.tag != "tag"]
            sheet = Sheet(labels, stated_size(element.get("width"), element.get("height")))
            image = index.named(f"{subset}/{name}", path)
            entry = Entry((image or PureWindowsPath(name)).stem, image, path, sheet)
            if split := split_in(subset) or split_in(path.stem):
                listing.add(split, [entry])
            else:
                listing.split_by_folders(folder, [entry])
    listing.add_unlabelled(folder, index)
    return listing


def _attribute(element: Element, name: str, path: Path) -> str:
    if text := element.get(name, "").strip():
        return text
    raise DataError(f"{path}:{element.sourceline}: <{element.tag}> has no {name}")


def _label(shape: Element, path: Path) -> Label:
    flags = (a.text for a in shape.iter("attribute") if a.get("name", "").lower() == "difficult")
    flag = difficulty(next(flags, ""), path, shape.sourceline)
    return Label(_outline(shape, path), _attribute(shape, "label", path), flag, shape.sourceline)


def _outline(shape: Element, path: Path) -> list[float]:
    line = shape.sourceline

    def values(*names: str) -> list[float]:
        return numbers([_attribute(shape, name, path) for name in names], path, line)

    (clockwise,) = numbers([shape.get("rotation") or 0], path, line)  # degrees, about the centre
    if shape.tag == "box":
        x0, y0, x1, y1 = values("xtl", "ytl", "xbr", "ybr")
        return upright_box(x0, y0, x1, y1, clockwise)
    if shape.tag == "ellipse":
        x, y, rx, ry = values("cx", "cy", "rx", "ry")
        return upright_box(x - rx, y - ry, x + rx, y + ry, clockwise)
    if shape.tag == "polygon":
        points = [point.split(",") for point in _attribute(shape, "points", path).split(";")]
        if any(len(point) != 2 for point in points):
            raise DataError(f"{path}:{line}: points must be written 'x1,y1;x2,y2;...'")
        return numbers([value for point in points for value in point], path, line)
    if shape.tag == "mask":
        left, top, width, height = values("left", "top", "width", "height")
        runs = _attribute(shape, "rle", path).split(",")
        try:
            mask = decoded_runs([*map(int, runs)], int(width), int(height)).T  # along the rows
        except ValueError as error:
            raise DataError(f"{path}:{line}: the mask is malformed: {error}") from error
        return mask_outline(mask, left, top)
    return []
