"""Choosing a writer by the output's name, and refusing early what it could not write."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import OrientError
from ..evaluation import task1
from ..files import may_overwrite, prepare, prepare_folder
from . import geojson, geopackage, table
from .prediction import Prediction

# These are meant as files, so making a folder of that name would be a surprise.
_NOT_WRITTEN = {
    ".json",
    ".shp",
    ".kml",
    ".txt",
    ".zip",
    ".png",
    ".jpg",
    ".tif",
    ".xlsx",
    ".parquet",
}


class Writer(NamedTuple):
    """How predictions get into an output."""

    write: Callable[[Path, Sequence[Prediction]], None]
    needs_map: bool = False
    keeps_all: bool = False  # every score that the evaluator would see, not only the confident ones
    holds_result: Callable[[Path], bool] = lambda file: file.exists() and file.stat().st_size > 0


_FILE_WRITERS = {
    ".geojson": Writer(geojson.write, needs_map=True),
    ".gpkg": Writer(geopackage.write, needs_map=True),
    ".csv": Writer(table.write),
}


def _write_task1(folder: Path, predictions: Sequence[Prediction]) -> None:
    found = {scene.image.stem: scene.found for scene in predictions}
    task1.write_folder(folder, found, predictions[0].class_names)


def writer_for(output: Path, images: Mapping[Path, str], classes: Sequence[str]) -> Writer:
    """The writer for `output`, which is to hold these images' objects."""
    suffix = "" if output.is_dir() else output.suffix.lower()
    if suffix in _FILE_WRITERS:
        (geopackage.prepare_file if suffix == ".gpkg" else prepare)(output)
        return _FILE_WRITERS[suffix]
    if suffix in _NOT_WRITTEN or output.is_file():
        raise OrientError(f"--output must be a .geojson, .gpkg or .csv file or a folder: {output}")
    task1.check_names((image.stem, image) for image in images)
    own, present = set(map(task1.file_name, classes)), task1.files_in(output)
    if not may_overwrite() and (others := [file for file in present if file.name not in own]):
        raise OrientError(
            f"{output} holds another model's {others[0].name}: choose a new --output, or replace "
            "its Task 1 files with --overwrite"
        )
    prepare_folder(output, present)
    return Writer(_write_task1, keeps_all=True, holds_result=lambda f: bool(task1.files_in(f)))
