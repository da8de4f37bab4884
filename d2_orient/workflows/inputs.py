"""The images that ``predict`` is given, and the files that it passes over."""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path

from ..data.formats.folders import walk
from ..data.rasters import IMAGE_SUFFIXES
from ..errors import DataError
from ..files import is_own_output

logger = logging.getLogger(__name__)

Paths = str | Path | Sequence[str | Path]

# Text, labels, models and the sidecars of rasters. Any other file might hold an image.
_NO_IMAGE = re.compile(
    r"\.(txt|md|log|csv|html|xml|(geo)?json|ya?ml|py|pth|onnx|shp|shx|dbf|cpg|qix|qml|qg[sz]"
    r"|prj|wld|tab|aux|msk|ovr|rrd|ige|hdr|stx|rpb|imd|(tf|tif|tiff|pg|png|jg|jpg|jpeg|j2|bp|bl)w)"
)


def find_images(inputs: Paths) -> dict[Path, str]:
    """Each image once, with its file name or, where those repeat, enough of its path."""
    paths: list[Path] = []
    unknown: list[Path] = []
    empty = []
    for given in [inputs] if isinstance(inputs, str | Path) else inputs:
        path = Path(os.path.normpath(Path(given).expanduser().absolute()))
        if path.is_dir():
            files = [f for f in walk(path) if not _NO_IMAGE.fullmatch(f.suffix.lower())]
            images = sorted(filter(_is_to_be_read, files), key=str)
            unknown += set(files).difference(images)
            empty += [] if images else [given]
            paths += images
        else:
            paths.append(path)
    own = {path for path in (*paths, *unknown) if is_own_output(path)}
    _name_passed_over(logging.INFO, "as d2_orient's own outputs", own)
    reason = "as no usual kind of image; give any raster among them as an input of its own"
    _name_passed_over(logging.WARNING, reason, set(unknown) - own - set(paths))
    if empty:
        raise DataError(f"{empty[0]} holds no image")
    if not (paths := [path for path in dict.fromkeys(paths) if path not in own]):
        raise DataError("there is no image to search: d2_orient's own pictures do not count")
    if len({path.name for path in paths}) == len(paths):
        return {path: path.name for path in paths}
    common = os.path.commonpath(paths)
    return {path: path.relative_to(common).as_posix() for path in paths}


def _is_to_be_read(file: Path) -> bool:
    """A link to nowhere may have been a folder of scenes, so it has to fail as a scene does."""
    return file.suffix.lower() in IMAGE_SUFFIXES or not file.exists()


def _name_passed_over(level: int, reason: str, files: set[Path]) -> None:
    if files:
        names = "".join(f"\n  {file}" for file in sorted(files))
        logger.log(level, "Passed over %d files, %s:%s", len(files), reason, names)
