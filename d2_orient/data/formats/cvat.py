"""CVAT for images 1.1: one XML file for a whole task."""

import math
from pathlib import Path

from lxml import etree

from ...errors import DataError
from ..records import Dataset, Scene
from .angles import unused_angle, unused_xml_angle
from .folders import Folder, Mark
from .listing import Label, LabelFile, Listing, Options
from .outlines import decoded_runs, joined, mask_outline, upright_box
from .pairing import Listed, located
from .parsing import Element, difficulty, numbers, point_list, read_xml, stated_size
from .path_words import split_in
from .splitting import split_by_paths
from .writing import copy_image, turned_boxes

NAME = "CVAT"
LAYOUT = "annotations.xml, exported as 'CVAT for images', with the images"

_MARK = Mark(".xml", rb"<annotations[\s>]")


def recognises(folder: Folder) -> bool:
    """Whether an XML file in it opens with ``<annotations>``."""
    return folder.holds(_MARK)


def read(folder: Folder, options: Options) -> Listing:
    """Split by each image's subset, or else by paths."""
    listing, listed = Listing(), []
    for path in folder.marked(_MARK):
        with listing.reading(path):
            listed += _images(path, listing)
    split_by_paths(folder, located(folder, listed, listing), listing)
    return listing


def _images(path: Path, listing: Listing) -> list[Listed]:
    root, listed = read_xml(path, "annotations"), []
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
        shapes = [shape for shape in element if shape.tag != "tag"]
        groups = [s.get("group_id") if s.tag in ("polygon", "mask") else None for s in shapes]
        groups = [None if group == "0" else group for group in groups]
        labels = joined([_label(shape, path) for shape in shapes], groups)
        label_file = LabelFile(labels, stated_size(element.get("width"), element.get("height")))
        split = split_in(subset) or split_in(path.stem)
        listed.append(Listed(path, f"{subset}/{name}", label_file, split))
    return listed


def _attribute(element: Element, name: str, path: Path) -> str:
    if text := element.get(name, "").strip():
        return text
    raise DataError(f"{path}:{element.sourceline}: <{element.tag}> has no {name}")


def _label(shape: Element, path: Path) -> Label:
    fields = {a.get("name", "").lower(): a.text for a in shape.iter("attribute")}
    name, line = _attribute(shape, "label", path), shape.sourceline
    flag = difficulty(fields.get("difficult"), path, line)
    angle = unused_angle(fields) or unused_xml_angle(shape, used="rotation")
    return Label(_outline(shape, path), name, flag, line, "", angle)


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
        return point_list(_attribute(shape, "points", path).split(";"), path, line)
    if shape.tag == "mask":
        left, top, width, height = values("left", "top", "width", "height")
        runs = _attribute(shape, "rle", path).split(",")
        try:
            mask = decoded_runs([*map(int, runs)], int(width), int(height)).T  # along the rows
        except ValueError as error:
            raise DataError(f"{path}:{line}: the mask is malformed: {error}") from error
        return mask_outline(mask, left, top)
    return []


def write(dataset: Dataset, root: Path) -> list[str]:
    """Write a file for each split, with rotated boxes for rectangles and polygons for the rest."""
    dataset, notes = dataset.without_ignored()
    for split, scenes in dataset.splits.items():
        document = etree.Element("annotations")
        _child(document, "version", "1.1")
        labels = _child(_child(_child(document, "meta"), "task"), "labels")
        for name in dataset.classes:
            _child(label := _child(labels, "label"), "name", name)
            flag = _child(_child(label, "attributes"), "attribute")
            for field in ("name", "difficult"), ("input_type", "select"), ("values", "0\n1\n2"):
                _child(flag, *field)
        for number, scene in enumerate(scenes):
            name = copy_image(scene, root / "images" / split).name
            size = {"width": scene.width, "height": scene.height}
            image = _child(document, "image", id=number, name=name, subset=split, **size)
            _add_shapes(image, scene, dataset.classes)
        if any(scene.labelled for scene in scenes):
            tree = etree.ElementTree(document)
            tree.write(
                root / f"{split}.xml", encoding="utf-8", xml_declaration=True, pretty_print=True
            )
    return notes


def _child(parent: Element, tag: str, text: str | None = None, /, **attributes: object) -> Element:
    child = etree.SubElement(parent, tag, {key: str(value) for key, value in attributes.items()})
    child.text = text
    return child


def _add_shapes(image: Element, scene: Scene, classes: tuple[str, ...]) -> None:
    for (corners, index, flag), box in zip(scene.objects(), turned_boxes(scene.quads), strict=True):
        if box:
            x, y, width, height, turn = box
            sides = x - width / 2, y - height / 2, x + width / 2, y + height / 2
            values = zip(
                ("xtl", "ytl", "xbr", "ybr", "rotation"), (*sides, math.degrees(turn)), strict=True
            )
            outline = {key: f"{value:.5f}" for key, value in values}
        else:
            pairs = zip(corners[::2], corners[1::2], strict=True)
            outline = {"points": ";".join(f"{x:.3f},{y:.3f}" for x, y in pairs)}
        shape = _child(
            image, "box" if box else "polygon", label=classes[index], occluded=0, **outline
        )
        _child(shape, "attribute", str(flag), name="difficult")
