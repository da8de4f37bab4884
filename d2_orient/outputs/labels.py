"""Predictions as a data set, to correct in a labelling tool and to train on."""

import logging
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ..data.formats import WRITERS
from ..data.formats.writing import plan_images
from ..data.rasters.encoding import write_window
from ..data.rasters.remote import RemotePath
from ..data.records import Dataset, Scene
from ..data.regions import Regions
from ..files import safe_name, writing_folder
from ..tiling import Window
from .prediction import Prediction

logger = logging.getLogger(__name__)

_LARGEST_WHOLE, _TILE = 2048, 1024  # px
_VAL_EVERY = 10  # images; Ultralytics opens no data set without a val split


def write(root: Path, predictions: Sequence[Prediction], to: str, aoi: Regions | None) -> None:
    """Each object is whole, in the tile that holds its centre. Beyond an `aoi` all is blank."""
    stems = Counter(scene.image.stem.casefold() for scene in predictions)
    with writing_folder(root) as folder, tempfile.TemporaryDirectory(dir=folder.parent) as tiles:
        scenes: list[Scene] = []
        for scene in predictions:
            stem = scene.image.stem
            name = stem if stems[stem.casefold()] == 1 else safe_name(scene.name)
            scenes += _scenes(scene, Path(tiles), name, aoi)
        val = scenes[::-_VAL_EVERY] if to == "yolo" and scenes[1:] else []
        held = set(map(id, val))
        splits = {"train": [scene for scene in scenes if id(scene) not in held]}
        dataset = Dataset(
            to, predictions[0].class_names, splits | ({"val": val} if val else {}), [], []
        )
        dataset, notes = plan_images(dataset, to)
        notes += WRITERS[to].write(dataset, folder)
    for note in notes:
        logger.warning("%s", note)
    logger.info("The labels of these %d images are a model's: correct them first", len(scenes))


def _scenes(scene: Prediction, folder: Path, name: str, aoi: Regions | None) -> Iterator[Scene]:
    raster, (quads, _, classes) = scene.open(), scene.found
    size = np.array([raster.width, raster.height])
    is_file = not (scene.raster or isinstance(scene.image, RemotePath))
    if size.max() <= _LARGEST_WHOLE and is_file and not aoi:
        yield Scene(name, scene.image, raster.height, raster.width, quads, classes, 0 * classes)
        return
    counts = -(-size // _TILE) if size.max() > _LARGEST_WHOLE else np.ones(2, int)
    across, down = (
        np.linspace(0, n, count + 1).astype(int) for n, count in zip(size, counts, strict=True)
    )
    x, y = quads.mean(1).T
    columns, rows = across[1:-1].searchsorted(x, "right"), down[1:-1].searchsorted(y, "right")
    area = aoi.area_in(raster).plus(quads[:, None]) if aoi else None
    for row, column in np.ndindex(*counts[::-1]):
        window = Window(*map(int, (across[column], down[row], across[column + 1], down[row + 1])))
        own = (rows == row) & (columns == column)
        tile = f"{name}_{window.x0}_{window.y0}" if counts.max() > 1 else name
        if file := write_window(raster, window, area, folder, tile, always=own.any()):
            moved, labels = quads[own] - window[:2], classes[own]
            yield Scene(tile, file, *window.size[::-1], moved, labels, 0 * labels)
