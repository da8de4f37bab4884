"""HRSC2016: one XML file an image, with one class or those of a finer level."""

import math
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from ...errors import DataError
from .folders import Folder, find_folder
from .listing import Entry, Label, Listing, Options, Sheet
from .parsing import child_numbers, child_text, child_texts, difficulty, read_xml

NAME = "HRSC2016"
LAYOUT = "FullDataSet/AllImages and FullDataSet/Annotations with ImageSets; or Train and Test"

CLASSES = ("ship",)
_BOX_TAGS = ("mbox_cx", "mbox_cy", "mbox_w", "mbox_h", "mbox_ang")
_TREE = "sysdata.xml"


def recognises(folder: Folder) -> bool:
    """Whether it has one of the official layouts, or its XML files are HRSC2016's."""
    official = find_folder(folder.root, "FullDataSet", "Train/AllImages", "Test/AllImages")
    return official is not None or folder.holds(".xml", rb"<HRSC_Image\b")


def read(folder: Folder, options: Options) -> Listing:
    """Split by the ``ImageSets`` lists or, without them, by the ``Train`` and ``Test`` folders."""
    root, names = folder.root, _class_names(folder, options.level)
    listing = Listing(classes=tuple(dict.fromkeys(names.values())) or CLASSES)
    lists = find_folder(root, "ImageSets", "FullDataSet/ImageSets")
    if root.name.lower() == "fulldataset":
        lists = lists or find_folder(root.parent, "ImageSets")
    parts = [part for split in ("train", "test") if (part := find_folder(root, split))]
    whole = find_folder(root, "FullDataSet")
    if not parts or (whole and lists):
        parts = [whole or root]
    entries: list[Entry] = []
    for part in parts:
        images = folder.images(find_folder(part, "AllImages") or part)
        files = folder.files(".xml", under=find_folder(part, "Annotations") or part)
        sources = [path for path in files if path.name.lower() != _TREE]
        entries += listing.pair(folder, images, sources, partial(parse, names=names))
    listing.split_by_lists(folder, entries, lists)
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


def parse(path: Path, names: Mapping[str, str] | None = None) -> Sheet:
    """The ships in one label file."""
    labels = []
    for ship in read_xml(path, "hrsc_image").iter("hrsc_object"):
        *box, clockwise_radians = child_numbers(ship, _BOX_TAGS, path)
        texts, line = child_texts(ship), ship.sourceline
        name = names.get(texts.get("class_id", "")) if names else CLASSES[0]
        if name is None:
            raise DataError(f"{path}:{line}: this ship's <Class_ID> is not in {_TREE}")
        flag = difficulty(texts.get("difficult"), path, line)
        labels.append(Label([*box, -math.degrees(clockwise_radians)], name, flag, line))
    return Sheet(labels)
