"""The images that ``predict`` is given, and the files that it passes over."""

import logging
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ..data.formats.folders import walk
from ..data.rasters import IMAGE_SUFFIXES, ArrayRaster, Raster, open_raster
from ..data.rasters.remote import RemotePath, is_address
from ..errors import DataError
from ..files import is_own_output

logger = logging.getLogger(__name__)

Input = str | os.PathLike[str] | np.ndarray | Image.Image
Inputs = Input | Iterable[Input]

# Text, labels, models and the sidecars of rasters. Any other file might hold an image.
_NO_IMAGE = re.compile(
    r"\.(txt|md|log|csv|html|xml|(geo)?json|ya?ml|py|pth|onnx|shp|shx|dbf|cpg|qix|qml|qg[sz]"
    r"|prj|wld|tab|aux|msk|ovr|rrd|ige|hdr|stx|rpb|imd|(tf|tif|tiff|pg|png|jg|jpg|jpeg|j2|bp|bl)w)"
)


class Source(NamedTuple):
    """An image to search."""

    path: Path  # for one in memory, its name
    name: str  # tells it from the other inputs
    raster: Raster | None = None  # if it is no file

    def open(self) -> Raster:
        """Its pixels are read later."""
        return self.raster or open_raster(self.path)


def sources_in_order(inputs: Inputs) -> list[Source]:
    """One for each input, but for a folder, which gives one for each of its images."""
    sources = []
    for position, item in enumerate(_listed(inputs)):
        if not isinstance(item, str | os.PathLike):
            raster = ArrayRaster(item, f"image_{position}")
            sources.append(Source(raster.path, raster.path.name, raster))
        elif (path := _absolute(item)).is_dir():
            sources += (Source(*image) for image in find_images([path]).items())
        else:
            sources.append(Source(path, path.name))
    return sources


def distinct_sources(inputs: Inputs) -> list[Source]:
    """Each image once and under a name of its own, as an output file needs them."""
    items = _listed(inputs)
    paths = [item for item in items if isinstance(item, str | os.PathLike)]
    names = find_images(paths) if paths or not items else {}
    if len(paths) == len(items):
        return [Source(*image) for image in names.items()]
    sources = {source.path: source for source in sources_in_order(items)}.values()
    return [source._replace(name=names.get(source.path, source.name)) for source in sources]


def _listed(inputs: Any) -> list[Any]:
    several = isinstance(inputs, Iterable) and not isinstance(inputs, str | bytes | dict)
    return list(inputs) if several and not hasattr(inputs, "shape") else [inputs]


def _absolute(path: str | os.PathLike[str]) -> Path:
    if isinstance(path, RemotePath) or is_address(path):
        return path if isinstance(path, RemotePath) else RemotePath.of(str(path))
    return Path(os.path.normpath(Path(path).expanduser().absolute()))


def find_images(inputs: Sequence[str | os.PathLike[str]]) -> dict[Path, str]:
    """Each image once, with its file name or, where those repeat, enough of its path."""
    paths: list[Path] = []
    unknown: list[Path] = []
    empty = []
    for given in inputs:
        path = _absolute(given)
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
    files = [path for path in paths if not isinstance(path, RemotePath)]
    common = os.path.commonpath([file.parent for file in files]) if files else ""
    names = {file: file.relative_to(common).as_posix() for file in files}
    return {path: names.get(path, str(path)) for path in paths}


def _is_to_be_read(file: Path) -> bool:
    """A link to nowhere may have been a folder of scenes, so it has to fail as a scene does."""
    return file.suffix.lower() in IMAGE_SUFFIXES or not file.exists()


def _name_passed_over(level: int, reason: str, files: set[Path]) -> None:
    if files:
        names = "".join(f"\n  {file}" for file in sorted(files))
        logger.log(level, "Passed over %d files, %s:%s", len(files), reason, names)
