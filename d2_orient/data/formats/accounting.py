"""The rule that all formats keep: every label file under a folder is read, or is named."""

import re
from collections.abc import Iterable
from pathlib import Path

from ...files import is_own_output
from ..records import Problem
from .folders import Folder, Mark, directory_of
from .listing import Listing
from .pairing import is_empty_label_file
from .path_words import name_key

# These are wider than any reader's marks, so that they also find formats that we cannot read.
_NUMBER = rb"-?\d+(\.\d*)?(e[-+]?\d+)?"
_LOOKS_LIKE_LABELS = {
    mark.suffix: mark
    for mark in (
        Mark(".txt", rb"^(\S+[ \t,;]+)?(\xef\xbb\xbf)?[ \t(\"]*(%s[ \t,;()\"]+){3}-?\d" % _NUMBER),
        Mark(".xml", rb"<(annotations?|HRSC_Image|object|\w*bndbox)[\s>]"),
        Mark(
            ".json",
            rb'"(annotations|shapes|features|objects|regions|bbox|poly\w*|points)"\s*:\s*[\[{]|"original_width"',
        ),
        Mark(".csv", rb"\A[^\n]*(?<![a-z])(x_?min|x_?1|cx|x_?center|bbox|wkt|geometry|polygon)"),
    )
}
_ALWAYS_LABELS = (
    *(".geojson", ".geojsonl", ".gpkg", ".shp", ".fgb", ".gml", ".kml", ".kmz", ".mif", ".dxf"),
    *(".ndjson", ".jsonl", ".parquet", ".tfrecord", ".mat"),
)
_DETECTIONS = re.compile(r"task[12]_", re.IGNORECASE)
_BACKGROUND = re.compile(r"background|negative|empty|(?<![a-z])(bg|neg)(?![a-z])", re.IGNORECASE)


def label_like(folder: Folder, accounted: Iterable[Path] = ()) -> list[Path]:
    """The files that hold labels in any format, apart from the `accounted` ones."""
    known = set(map(str, accounted))

    def holds_labels(path: Path) -> bool:
        if (mark := _LOOKS_LIKE_LABELS.get(path.suffix.lower())) is None:
            return True
        return not _DETECTIONS.match(path.name) and (
            is_empty_label_file(folder, path) or mark.is_on(path)
        )

    files = folder.files(*_LOOKS_LIKE_LABELS, *_ALWAYS_LABELS)
    return [path for path in files if str(path) not in known and holds_labels(path)]


def account_for_all(folder: Folder, format_name: str, listing: Listing) -> None:
    """Name each label file that the reader has neither used nor mentioned."""
    sources = [entry.source for entry in listing.entries if entry.source]
    mentioned = [problem.file for problem in listing.problems]
    others = label_like(folder, (*sources, *listing.consulted, *mentioned))
    own = set(filter(is_own_output, others))
    listing.pass_over((path for path in others if path in own), "output of d2_orient")
    listing.pass_over(
        (path for path in others if path not in own),
        f"label file that is no part of the {format_name} labels",
    )
    if listing.missing_means_empty:
        _add_backgrounds(folder, listing)


def _add_backgrounds(folder: Folder, listing: Listing) -> None:
    """Take images without labels for background, unless their labels may be among the unread.

    Such an image lies among labelled ones, or in a folder that is named for backgrounds.
    """
    unread = {name_key(p.file.stem) for p in listing.problems if p.kind.endswith("passed over")}
    for split in listing.splits.values():
        labelled = {directory_of(entry.image) for entry in split if entry.image and entry.source}
        for index, entry in enumerate(split if labelled else ()):
            if entry.source or not entry.image or name_key(entry.name) in unread:
                continue
            folders = folder.position_of(entry.image).folders
            if directory_of(entry.image) in labelled or any(map(_BACKGROUND.search, folders)):
                kind = "image without labels, taken as background"
                listing.problems.append(Problem(kind, entry.image))
                split[index] = entry._replace(source=entry.image)
