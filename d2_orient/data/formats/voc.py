"""SSDD's VOC-style XML, whose objects hold four corners in ``<rotated_bndbox>``."""

from pathlib import Path

from ...errors import DataError
from .listing import Label, Listing, find_folder, require_folder
from .parsing import CORNER_NAMES, child_difficulty, child_numbers, child_text, read_xml

NAME = "SSDD"
LAYOUT = "JPEGImages and Annotations, with lists in ImageSets/Main"


def recognises(root: Path) -> bool:
    """Whether `root` has an ``Annotations`` folder."""
    return find_folder(root, "Annotations") is not None


def read(root: Path) -> Listing:
    """Split by the lists in ``ImageSets/Main``."""
    listing = Listing()
    images, labels = (
        require_folder(root, "JPEGImages", "images"),
        require_folder(root, "Annotations"),
    )
    entries = listing.pair(images, labels, ".xml", parse)
    listing.split_by_lists(entries, find_folder(root, "ImageSets/Main", "ImageSets"))
    return listing


def parse(path: Path) -> list[Label]:
    """The objects in one label file, from their corners: the centre form beside them is rounded."""
    labels = []
    for item in read_xml(path, "annotation").iter("object"):
        box = item.find("rotated_bndbox")
        if box is None:
            raise DataError(f"{path}:{item.sourceline}: <object> has no <rotated_bndbox>")
        corners, name = child_numbers(box, CORNER_NAMES, path), child_text(item, "name", path)
        labels.append(Label(corners, name, child_difficulty(item, path), item.sourceline))
    return labels
