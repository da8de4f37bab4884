"""Shapefile, in the CRS of the first raster."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from shutil import copyfile

from ..files import prepare, writing
from .geopackage import write_layer
from .prediction import Prediction

_PARTS = (".shp", ".shx", ".dbf", ".prj", ".cpg")
_INDEXES = (".qix", ".sbn", ".sbx")  # a GIS makes these, and they would not fit new shapes


def _parts(path: Path) -> list[Path]:
    return [path, *map(path.with_suffix, _PARTS[1:])]


def prepare_files(path: Path) -> None:
    """As `prepare`, for all its files."""
    prepare(*_parts(path))


def write(path: Path, predictions: Sequence[Prediction]) -> None:
    """All five files are complete before the first takes its place."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        made = Path(folder, "detections.shp")
        write_layer(made, predictions, driver="ESRI Shapefile", encoding="UTF-8")
        for source, part in zip(_parts(made), _parts(path), strict=True):
            copyfile(source, stack.enter_context(writing(part)))
    for suffix in _INDEXES:
        path.with_suffix(suffix).unlink(missing_ok=True)
