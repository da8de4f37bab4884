"""Choosing a writer by the output's name, and refusing early what it could not write."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..data.formats import WRITERS
from ..data.formats.writing import prepare_for_dataset
from ..data.regions import Regions
from ..errors import OrientError
from ..evaluation import task1
from ..files import may_overwrite, prepare, prepare_folder
from . import coco_results, geojson, geopackage, labels, shapefile, table
from .prediction import Prediction

# These are meant as files, so making a folder of that name would be a surprise.
_NOT_WRITTEN = {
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
    by_image: bool = False  # each image needs all its objects, so files do not join into mosaics
    holds_result: Callable[[Path], bool] = lambda file: file.exists() and file.stat().st_size > 0


_FILE_WRITERS = {
    ".geojson": Writer(geojson.write, needs_map=True),
    ".gpkg": Writer(geopackage.write, needs_map=True),
    ".shp": Writer(shapefile.write, needs_map=True),
    ".csv": Writer(table.write),
    ".json": Writer(coco_results.write, keeps_all=True, by_image=True),
}


def _write_task1(folder: Path, predictions: Sequence[Prediction]) -> None:
    found = {scene.image.stem: scene.found for scene in predictions}
    task1.write_folder(folder, found, predictions[0].class_names)


def writer_for(output: Path, images: Mapping[Path, str], classes: Sequence[str]) -> Writer:
    """The writer for `output`, which is to hold these images' objects."""
    suffix = "" if output.is_dir() else output.suffix.lower()
    if suffix in _FILE_WRITERS:
        {".gpkg": geopackage.prepare_file, ".shp": shapefile.prepare_files}.get(suffix, prepare)(
            output
        )
        return _FILE_WRITERS[suffix]
    if suffix in _NOT_WRITTEN or output.is_file():
        raise OrientError(
            f"--output must be a folder or end in {', '.join(_FILE_WRITERS)}: {output}"
        )
    task1.check_names((image.stem, image) for image in images)
    own, present = set(map(task1.file_name, classes)), task1.files_in(output)
    if not may_overwrite() and (others := [file for file in present if file.name not in own]):
        raise OrientError(
            f"{output} holds another model's {others[0].name}: choose a new --output, or replace "
            "its Task 1 files with --overwrite"
        )
    prepare_folder(output, present)
    return Writer(
        _write_task1, keeps_all=True, by_image=True, holds_result=lambda f: bool(task1.files_in(f))
    )


def label_writer(output: Path, images: Mapping[Path, str], to: str, aoi: Regions | None) -> Writer:
    """The writer of a data set in this format."""
    if to not in WRITERS:
        raise OrientError(f"--to must be one of {', '.join(WRITERS)}, not {to!r}")
    if inside := [image for image in images if image.resolve().is_relative_to(output)]:
        raise OrientError(f"{output} holds the input {inside[0]}: choose another --output")
    used = prepare_for_dataset(output)
    write = functools.partial(labels.write, to=to, aoi=aoi)
    return Writer(write, by_image=True, holds_result=lambda _: used)
