"""What the writers share: copies of the images, in a form that the format's own tools load."""

import dataclasses
import shutil
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from ... import geometry
from ...errors import DataError
from ...files import may_overwrite, prepare_folder, safe_name
from ..rasters import Raster, open_raster
from ..rasters.companions import opened_by_gdal, sidecars
from ..rasters.encoding import write_png, write_tiff
from ..rasters.opening import PICTURE_SUFFIXES
from ..records import Dataset, Scene
from .folders import walk

_TOOLS = {
    "dota": "MMRotate",
    "yolo": "Ultralytics",
    "coco": "COCO's tools",
    "cvat": "CVAT",
    "labelme": "LabelMe",
}
_COMMON_PICTURES = (".bmp", ".jpeg", ".jpg", ".png", ".webp")
_OTHER_JPEGS = (".jfif", ".jpe")
_TIFFS = (".tif", ".tiff")
_COMMON_COMPRESSIONS = (None, "none", "deflate", "jpeg", "lzw", "packbits")
_MOST_PIXELS, _LONGEST_SIDE = 1 << 30, 1_000_000  # OpenCV's limit, and libpng's


class _Form(NamedTuple):
    """What becomes of an image."""

    suffix: str
    encoded_anew: bool = False
    obstacle: str = ""  # why the format's tools will not load it


@dataclass(kw_only=True)
class _PlannedScene(Scene):
    form: _Form


def prepare_for_dataset(folder: Path) -> bool:
    """Refuse one with files of others, which would pass for part of it. Returns if it has any."""
    used = folder.is_dir() and any(folder.iterdir())
    prepare_folder(folder, walk(folder) if used and not may_overwrite() else ())
    return used


def plan_images(dataset: Dataset, to: str) -> tuple[Dataset, list[str]]:
    """Choose the form in which `copy_image` writes each image, and say what is notable in that."""
    forms = {scene.image: _form(scene, to) for scene in dataset.scenes}
    splits: dict[str, list[Scene]] = {
        name: [_PlannedScene(**vars(scene), form=forms[scene.image]) for scene in scenes]
        for name, scenes in dataset.splits.items()
    }
    notes, blocked = [], defaultdict(list)
    for image, form in forms.items():
        blocked[form.obstacle].append(image)
    if count := sum(forms[image].encoded_anew for image in blocked.pop("", [])):
        notes.append(
            f"{count} images became PNG, for {_TOOLS[to]}. They keep their pixels, their place on "
            "the map and, as alpha, what is missing, but no other metadata."
        )
    for obstacle, images in blocked.items():
        notes.append(
            f"{len(images)} images, such as {images[0]}, {obstacle}. They are written without "
            f"loss and not as PNG, so they need a loader of your own in {_TOOLS[to]}."
        )
    return dataclasses.replace(dataset, splits=splits), notes


def _form(scene: Scene, to: str) -> _Form:
    if scene.damage:
        raise DataError(scene.damage)
    suffix, png = scene.image.suffix.lower(), _Form(".png", encoded_anew=True)
    if suffix in PICTURE_SUFFIXES:
        if to == "dota":  # MMRotate adds ".png" to the name of each label file
            return _Form(".png") if suffix == ".png" else png
        if suffix in _COMMON_PICTURES:
            return _Form(scene.image.suffix)
        return _Form(".jpg") if suffix in _OTHER_JPEGS else png
    raster = open_raster(scene.image)
    if obstacle := _obstacle(raster):
        whole = suffix in (*_TIFFS, ".jp2")  # the others may need further files, as a VRT does
        return _Form(scene.image.suffix if whole else ".tif", not whole, obstacle)
    if to != "dota" and suffix in _TIFFS and _is_plain_tiff(raster, one_page=to == "yolo"):
        return _Form(scene.image.suffix)
    return png


def _obstacle(raster: Raster) -> str:
    """Why a raster cannot be an ordinary picture, if it cannot."""
    dtype, _, colours = raster.layout
    if dtype != "uint8" or len(colours) not in (1, 3):
        return f"hold {len(colours)} bands of {dtype}, not 8-bit grey or RGB"
    sides = raster.height, raster.width
    if sides[0] * sides[1] > _MOST_PIXELS or max(sides) > _LONGEST_SIDE:
        return "are too large for OpenCV to decode"
    return ""


def _is_plain_tiff(raster: Raster, one_page: bool) -> bool:
    """Whether OpenCV reads it as we do. Ultralytics stacks all bands of all pages as channels."""
    with opened_by_gdal(raster.path) as file:
        if file.profile.get("compress") not in _COMMON_COMPRESSIONS or file.subdatasets:
            return False
        masked = any(flag.name == "per_dataset" for flag in file.mask_flag_enums[0])
        inner_mask = masked and not any(name.lower().endswith(".msk") for name in file.files)
        if one_page and (file.count != 3 or inner_mask or file.overviews(1)):
            return False
    return raster.layout.colours in ([0], [0, 1, 2])


def copy_image(scene: Scene, folder: Path) -> Path:
    """Write a scene's image into `folder`, under the scene's name and with its sidecars.

    It takes the form that `plan_images` chose, or else one that most tools load.
    """
    form = scene.form if isinstance(scene, _PlannedScene) else _form(scene, "coco")
    folder.mkdir(parents=True, exist_ok=True)
    stem = scene.name if scene.name == scene.image.stem else safe_name(scene.name)
    copy = folder / f"{stem}{form.suffix}"
    copy.touch(exist_ok=False)
    if not form.encoded_anew:
        shutil.copyfile(scene.image, copy)
    elif form.suffix == ".png":
        write_png(open_raster(scene.image), copy)
    else:
        write_tiff(scene.image, copy)
    for sidecar, place in sidecars(scene.image, copy).items():
        if not place.exists():
            shutil.copyfile(sidecar, place)
    return copy


def turned_boxes(quads: np.ndarray) -> list[tuple[float, ...] | None]:
    """For each rectangle: its centre, first and second side, and clockwise turn in radians.

    Any other quadrilateral gives None.
    """
    along, across = quads[:, 1] - quads[:, 0], quads[:, 2] - quads[:, 1]
    sides = np.linalg.norm([along, across], axis=2).T
    turns = np.arctan2(along[:, 1], along[:, 0])
    boxes = np.column_stack([quads.mean(1), sides, -np.degrees(turns)])
    errors = abs(geometry.boxes_to_polygons(torch.from_numpy(boxes)).numpy() - quads).max((1, 2))
    rows = np.column_stack([boxes[:, :4], turns % (2 * np.pi)]).tolist()
    return [tuple(row) if error < 0.005 else None for row, error in zip(rows, errors, strict=True)]
