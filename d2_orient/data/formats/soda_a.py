"""SODA-A (Cheng et al. 2023): one JSON file an image, with each object's corners as ``poly``."""

from functools import partial
from pathlib import Path

from ..records import IGNORED
from .coco import category_names, id_text
from .folders import Folder, Mark
from .listing import Label, LabelFile, Listing, Options
from .pairing import label_files, paired
from .parsing import JsonFile, numbers, stated_size
from .splitting import split_by_lists

NAME = "SODA-A"
LAYOUT = "Images, and Annotations/train with a JSON file an image; likewise val and test"

_MARK = Mark(".json", rb'"images"\s*:\s*\{', rb'"annotations"\s*:')
_IGNORE = "ignore"  # the category of crowds and large objects that were not labelled one by one


def recognises(folder: Folder) -> bool:
    """Whether its JSON files each have annotations and just one image."""
    return folder.holds(_MARK)


def read(folder: Folder, options: Options) -> Listing:
    """Split by any lists, or else by folders."""
    listing, classes = Listing(), dict[str, None]()
    sources = label_files(folder, _MARK, listing)
    entries = paired(folder, sources, partial(parse, classes=classes), _MARK, listing)
    listing.classes = tuple(classes)
    split_by_lists(folder, entries, listing)
    return listing


def parse(path: Path, classes: dict[str, None]) -> LabelFile:
    """The objects in one label file. The classes that it declares are added to `classes`."""
    file, labels = JsonFile(path), []
    names = category_names(file)
    classes |= dict.fromkeys(name for name in names.values() if name != _IGNORE)
    for number, (record, line) in enumerate(file.entries("annotations", "category_id"), 1):
        with file.reading(item := f"annotation {number}", line):
            if (category := id_text(record["category_id"])) not in names:
                raise ValueError(f"there is no category {category}")
            outline = numbers(list(record["poly"]), path, line)
            if len(outline) % 2:
                raise ValueError("its poly has an odd number of coordinates")
            flag = IGNORED if names[category] == _IGNORE else 0
            labels.append(Label(outline, names[category], flag, line, item))
    with file.reading("the image", None):
        image = file.contents["images"]
        return LabelFile(labels, stated_size(image.get("width"), image.get("height")))
