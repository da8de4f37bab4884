"""HRSC2016: one XML file an image, with one class or those of a finer level."""

import math
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from ...errors import DataError
from .folders import Folder, Mark, find_folder
from .listing import Label, LabelFile, Listing, Options
from .pairing import label_files, paired
from .parsing import (
    child_numbers,
    child_text,
    child_texts,
    difficulty,
    is_number,
    read_xml,
    stated_size,
)
from .splitting import split_by_lists

NAME = "HRSC2016"
LAYOUT = "FullDataSet/AllImages and FullDataSet/Annotations with ImageSets; or Train and Test"

CLASSES = ("ship",)
_BOX_TAGS = ("mbox_cx", "mbox_cy", "mbox_w", "mbox_h", "mbox_ang")
_TREE = "sysdata.xml"
_MARK = Mark(".xml", rb"<HRSC_Image\b")


def recognises(folder: Folder) -> bool:
    """Whether it has one of the official layouts, or its XML files are HRSC2016's."""
    official = find_folder(folder.root, "FullDataSet", "Train/AllImages", "Test/AllImages")
    return official is not None or folder.holds(_MARK)


def read(folder: Folder, options: Options) -> Listing:
    """Split by the ``ImageSets`` lists or, without them, by the ``Train`` and ``Test`` folders."""
    root, names = folder.root, _class_names(folder, options.level)
    listing = Listing(classes=tuple(dict.fromkeys(names.values())) or CLASSES)
    outside = None
    if root.name.lower() == "fulldataset" and not find_folder(root, "ImageSets"):
        outside = find_folder(root.parent, "ImageSets")
    sources = label_files(
        folder, _MARK, listing, lambda f: f[0].parent.name.lower() == "annotations"
    )
    images = folder.images()
    # The archive has each file twice: in FullDataSet, and in Train or Test.
    if (whole := find_folder(root, "FullDataSet")) and any(map(folder.split_of, sources)):
        has_lists = find_folder(root, "ImageSets", "FullDataSet/ImageSets") is not None

        def is_copy(path: Path) -> bool:
            return bool(folder.split_of(path)) if has_lists else path.is_relative_to(whole)

        listing.pass_over(filter(is_copy, sources), "the archive's second copy of the labels")
        sources, images = (
            [path for path in paths if not is_copy(path)] for paths in (sources, images)
        )
    entries = paired(folder, sources, partial(parse, names=names), _MARK, listing, images)
    split_by_lists(folder, entries, listing, outside)
    return listing


def _class_names(folder: Folder, level: int) -> dict[str, str]:
    """For each class ID, its name or that of the class above it at `level`. Empty for level 1."""
    if level == 1:
        return {}
    path = next((path for path in folder.files(".xml") if path.name.lower() == _TREE), None)
    if path is None:
        raise DataError(f"{folder.root} lacks {_TREE}, which has the classes of level {level}")
    nodes = {
        child_text(n, "class_id", path): n for n in read_xml(path, "sysdata").iter("hrsc_class")
    }
    names = {}
    for key, node in nodes.items():
        if level == 2 and child_text(node, "class_layer", path) == "2":
            node = nodes.get(child_text(node, "hrs_class_id", path), node)
        names[key] = child_text(node, "class_engname", path)
    return names


def parse(path: Path, names: Mapping[str, str] | None = None) -> LabelFile:
    """The ships in one label file."""
    root, labels = read_xml(path, "hrsc_image"), []
    bows = []
    for ship in root.iter("hrsc_object"):
        *box, clockwise_radians = child_numbers(ship, _BOX_TAGS, path)
        texts, line = child_texts(ship), ship.sourceline
        name = names.get(texts.get("class_id", "")) if names else CLASSES[0]
        if name is None:
            raise DataError(f"{path}:{line}: this ship's <Class_ID> is not in {_TREE}")
        flag = difficulty(texts.get("difficult"), path, line)
        labels.append(Label([*box, -math.degrees(clockwise_radians)], name, flag, line))
        bow = [texts.get(tag, "") for tag in ("header_x", "header_y")]
        bows.append(list(map(float, bow)) if all(map(is_number, bow)) else [math.nan] * 2)
    size = stated_size(*map(root.findtext, ("img_sizewidth", "img_sizeheight")))
    turned = list(map(_bow_first, labels, bows))
    if labels and all(turned):
        return LabelFile(list(filter(None, turned)), size, headed=True)
    return LabelFile(labels, size)


def _bow_first(label: Label, bow: list[float]) -> Label | None:
    """The same box, spelled so that its first edge is the end at which this point lies, if any."""
    x, y, length, width, degrees = label.outline
    if length < width:
        length, width, degrees = width, length, degrees + 90
    cos, sin, dx, dy = *(f(math.radians(degrees)) for f in (math.cos, math.sin)), *bow
    along, across = (dx - x) * cos - (dy - y) * sin, (dx - x) * sin + (dy - y) * cos
    if not (length / 4 < abs(along) < length and abs(across) < width + length / 8):
        return None
    return label._replace(outline=[x, y, width, length, degrees - math.copysign(90, along)])
