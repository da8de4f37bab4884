"""FAIR1M (Sun et al. 2022): one XML file an image, with each object's corners as points."""

from pathlib import Path

from ...errors import DataError
from . import voc
from .folders import Folder, Mark
from .listing import Label, LabelFile, Listing, Options
from .parsing import Element, child_text, point_list, read_xml

NAME = "FAIR1M"
LAYOUT = "train/images and train/labelXml, likewise validation and test"

_MARK = Mark(".xml", rb"<possibleresult[\s>]")


def recognises(folder: Folder) -> bool:
    """Whether its XML files name their objects as FAIR1M's do."""
    return folder.holds(_MARK)


def read(folder: Folder, options: Options) -> Listing:
    """Its files are laid out, and split, as any others that open with ``<annotation>``."""
    return voc.read_files(folder, parse)


def parse(path: Path) -> LabelFile:
    """The objects in one label file."""
    root = read_xml(path, "annotation")
    return LabelFile([_label(item, path) for item in root.iter("object")], voc.image_size(root))


def _label(item: Element, path: Path) -> Label:
    line = item.sourceline
    if item.find("possibleresult") is None:
        return voc.read_object(item, path)
    if (unit := (item.findtext("coordinate") or "pixel").strip()).lower() != "pixel":
        raise DataError(f"{path}:{line}: <coordinate> is {unit!r}, but only pixels can be read")
    outline = point_list([point.text or "" for point in item.iterfind("points/point")], path, line)
    name = child_text(item.find("possibleresult"), "name", path)
    return Label(outline if len(outline) >= 6 else [], name, 0, line)
