"""HRSC2016: one XML file an image, read as the benchmark's single class."""

import math
from pathlib import Path

from ..records import box_corners
from .listing import Label, Listing, files_by_stem, find_folder, require_folder
from .parsing import child_difficulty, child_numbers, read_xml

NAME = "HRSC2016"
LAYOUT = "FullDataSet/AllImages and FullDataSet/Annotations with ImageSets; or Train and Test"

CLASSES = ("ship",)
_BOX_TAGS = ("mbox_cx", "mbox_cy", "mbox_w", "mbox_h", "mbox_ang")


def recognises(root: Path) -> bool:
    """Whether `root` has one of the official layouts, or is ``FullDataSet`` itself."""
    if find_folder(root, "FullDataSet", "Train/AllImages", "Test/AllImages"):
        return True
    labels = find_folder(root, "Annotations")
    return bool(labels and find_folder(root, "AllImages") and files_by_stem(labels, (".xml",)))


def read(root: Path) -> Listing:
    """Split by the ``ImageSets`` lists or, without them, by the ``Train`` and ``Test`` folders."""
    listing = Listing(classes=CLASSES)
    lists = find_folder(root, "ImageSets", "FullDataSet/ImageSets")
    if root.name.lower() == "fulldataset":
        lists = lists or find_folder(root.parent, "ImageSets")
    parts = {split: folder for split in ("train", "test") if (folder := find_folder(root, split))}
    whole = find_folder(root, "FullDataSet")
    if not parts or (whole and lists):
        parts = {"train": whole or root}
    for split, folder in parts.items():
        images, labels = require_folder(folder, "AllImages"), find_folder(folder, "Annotations")
        listing.splits[split] = listing.pair(images, labels, ".xml", parse)
    if lists:
        entries = [entry for split in parts for entry in listing.splits.pop(split)]
        listing.split_by_lists(entries, lists)
    return listing


def parse(path: Path) -> list[Label]:
    """The ships in one label file."""
    labels = []
    for ship in read_xml(path, "hrsc_image").iter("hrsc_object"):
        *box, clockwise_radians = child_numbers(ship, _BOX_TAGS, path)
        corners = box_corners([*box, -math.degrees(clockwise_radians)])
        labels.append(Label(corners, CLASSES[0], child_difficulty(ship, path), ship.sourceline))
    return labels
