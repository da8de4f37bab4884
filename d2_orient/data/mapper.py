"""From a labelled scene to a model's input."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.structures import Instances, RotatedBoxes

from .. import geometry
from ..errors import ImageError
from ..tiling import Resize
from .augmentation import Augmentation
from .catalog import classes_of_all
from .classes import class_key
from .rasters import Bands, DecodedImages, open_raster
from .records import Record, Scene
from .sampling import CropSampler, clutter
from .splits import labelled_scenes

Sample = dict[str, Any]  # one input of a model
Tile = tuple[int, int, int, int]  # x0, y0, x1, y1 of one crop in a window

_MIN_SIDE = 1 - 1e-3  # px, less a rounding error
_TRIES = 50  # for a scene whose image can be read


class _Crop(NamedTuple):
    """What fills one tile, and the labels that it may show, in the window's frame."""

    pixels: np.ndarray
    quads: np.ndarray
    classes: np.ndarray
    difficult: np.ndarray
    label: int | None  # the class of the object that it was placed on


class RotatedDatasetMapper:
    """Maps a record of Detectron2's data set format to a model's input.

    In testing that is the whole image. In training it is one augmented window, with

    - ``image``: ``Tensor[bands, H, W]``, 8-bit or else float32;
    - ``instances``: ``gt_boxes`` (`RotatedBoxes`, never clipped) and ``gt_classes``;
    - ``ignore``: ``Tensor[H, W]``, true on objects that are neither targets nor background;
    - ``unreadable``: the errors of the damaged images that other scenes have stood in for.
    """

    @configurable
    def __init__(
        self,
        is_train: bool,
        *,
        crop: int = 1024,
        augmentation: Augmentation | None = None,
        scenes: Sequence[Scene] = (),
        mosaic: float = 0.0,
        balance: bool = False,
        busy: bool = False,
        min_visible: float = 0.7,
        upright_classes: Sequence[int] = (),
        bands: Bands | None = None,
        images: DecodedImages | None = None,
    ) -> None:
        """`scenes` fill the other parts of a mosaic; `images` keeps them decoded."""
        self.is_train = is_train
        self.crop = crop
        self.augmentation = augmentation or Augmentation()
        self.scenes = scenes
        self.mosaic = mosaic
        self.busy = busy
        self.min_visible = min_visible
        self.upright_classes = np.array(upright_classes, np.int64)
        self.bands = bands or Bands()
        self.images = images or DecodedImages(bands=self.bands)
        self._unreadable: dict[Path, str] = {}
        self.sampler = CropSampler(scenes, self.augmentation.resize, crop, balance)

    @classmethod
    def from_config(
        cls, cfg: CfgNode, is_train: bool = True, scenes: Sequence[Scene] | None = None
    ) -> dict[str, Any]:
        """Without `scenes`, mosaics draw on ``DATASETS.TRAIN``."""
        if not is_train:
            return {"is_train": False, "bands": Bands.from_config(cfg)}
        keys, names = cfg.ORIENT.AUGMENT, cfg.DATASETS.TRAIN
        classes = cfg.ORIENT.CLASSES or classes_of_all(names)
        if scenes is None:
            scenes = (
                [scene for scene in labelled_scenes(names, classes) if scene.has_image]
                if keys.MOSAIC
                else ()
            )
        upright = {class_key(name) for name in keys.UPRIGHT_CLASSES}
        return {
            "is_train": True,
            "crop": keys.CROP or keys.LEAST_CROP,
            "augmentation": Augmentation(
                scales=tuple(keys.SCALES),
                resize=Resize.from_config(cfg),
                jitter=keys.JITTER,
                flip=keys.FLIP,
                rotate=keys.ROTATE,
                plain=keys.PLAIN,
                color=keys.COLOR,
                on_object=keys.ON_OBJECT,
            ),
            "scenes": scenes,
            "mosaic": keys.MOSAIC,
            "balance": keys.BALANCE,
            "busy": keys.BUSY,
            "min_visible": keys.MIN_VISIBLE,
            "upright_classes": [i for i, name in enumerate(classes) if class_key(name) in upright],
            "bands": Bands.from_config(cfg),
        }

    def __call__(self, record: Record) -> Sample:
        """Map one record. Training draws its randomness from NumPy's global generator."""
        source = {key: record[key] for key in ("file_name", "image_id") if key in record}
        if self.is_train:
            rng = np.random.default_rng(np.random.randint(2**31))
            return source | self.windows([rng], Scene.from_record(record))[0]
        raster = open_raster(Path(record["file_name"]))
        return (
            source | _as_sample(self.bands.view(raster)[:, :]) | {"pixel_size": raster.pixel_size}
        )

    def windows(
        self, rngs: Sequence[np.random.Generator], first: Scene | None = None
    ) -> list[Sample]:
        """A training window for each generator, which decides all about it.

        Its first crop is of `first`, if given; the others are of any of the mapper's scenes.
        """
        dtype = np.uint8 if self.bands.dtype == "uint8" else np.float32
        canvases = np.empty((len(rngs), self.crop, self.crop, len(self.bands.mean)), dtype)
        parts = []
        for slot, rng in enumerate(rngs):
            for number, tile in enumerate(self._tiles(rng)):
                x0, y0, x1, y1 = tile
                scene = None if number else first
                crop = self._cut(tile, rng, scene, rng.random() < self.augmentation.on_object)
                if self.busy:  # of the same class, or those of plain surroundings would grow rare
                    rival = self._cut(tile, rng, scene, crop.label is not None, crop.label)
                    crop = max(crop, rival, key=lambda own: clutter(own.pixels))
                canvases[slot, y0:y1, x0:x1] = crop.pixels
                place = np.full((len(crop.quads), 5), (*tile, slot))
                parts.append((crop.quads, crop.classes, crop.difficult, place))
        quads, classes, difficult, places = map(np.concatenate, zip(*parts, strict=True))
        tiles, slots = places[:, :4], places[:, 4]
        boxes = geometry.polygons_to_boxes(torch.from_numpy(quads).float()).numpy()
        wanted = (boxes[:, 3] >= _MIN_SIDE) & (difficult < 2) & self._visible(quads, tiles)

        ignore = np.zeros(canvases.shape[:3], np.uint8)
        for quad, (x0, y0, x1, y1, slot) in zip(quads[~wanted], places[~wanted], strict=True):
            outline = np.round(quad - (x0 + 0.5, y0 + 0.5)).astype(np.int32)
            cv2.fillPoly(ignore[slot, y0:y1, x0:x1], [outline], 1)
        samples = []
        for slot, canvas in enumerate(canvases):
            own = wanted & (slots == slot)
            instances = Instances(
                canvas.shape[:2],
                gt_boxes=RotatedBoxes(torch.from_numpy(boxes[own])),
                gt_classes=torch.from_numpy(classes[own]),
            )
            labels = {"instances": instances, "ignore": torch.from_numpy(ignore[slot].view(bool))}
            samples.append(
                _as_sample(canvas) | labels | {"unreadable": [*self._unreadable.values()]}
            )
        return samples

    def _tiles(self, rng: np.random.Generator) -> list[Tile]:
        side = self.crop
        if not self.scenes or rng.random() >= self.mosaic:
            return [(0, 0, side, side)]
        x, y = (int(side * share) for share in rng.uniform(0.3, 0.7, 2))
        return [(0, 0, x, y), (x, 0, side, y), (0, y, x, side), (x, y, side, side)]

    def _cut(
        self,
        tile: Tile,
        rng: np.random.Generator,
        scene: Scene | None,
        on_object: bool,
        label: int | None = None,
    ) -> _Crop:
        """A crop of `scene` or of any. If `on_object`, one of class `label` where that is given."""
        x0, y0, x1, y1 = tile
        size = np.array([x1 - x0, y1 - y0])
        for tries_left in reversed(range(1 if scene else _TRIES)):
            if scene:
                fit = np.flatnonzero(((scene.classes == label) | (label is None)) & on_object)
                shown, chosen = scene, int(rng.choice(fit)) if len(fit) else None
            else:
                shown, chosen = self.sampler.draw(rng, on_object, x1 - x0 < self.crop, label)
            warp = self.augmentation.warp(shown, size, chosen, rng)
            tones = self.augmentation.tones(self.bands, rng)
            try:
                pixels = warp.pixels(self.images[shown.image], size, tones, self.bands.mean)
                break
            except ImageError as error:
                self._unreadable.setdefault(shown.image, str(error))
                if not tries_left:
                    raise
        scene = shown
        quads = warp.quads(scene.quads, (scene.classes[:, None] == self.upright_classes).any(1))
        near = ((quads.max(1) > 0) & (quads.min(1) < size)).all(1)
        label = None if chosen is None else int(scene.classes[chosen])
        return _Crop(
            pixels, quads[near] + (x0, y0), scene.classes[near], scene.difficult[near], label
        )

    def _visible(self, quads: np.ndarray, tiles: np.ndarray) -> np.ndarray:
        start, end = tiles[:, :2], tiles[:, 2:]
        frames = np.column_stack([(start + end) / 2, end - start, np.zeros(len(tiles))])
        polygons = torch.from_numpy(quads)
        seen = geometry.intersection_with_box(polygons, torch.from_numpy(frames))
        return (seen > (self.min_visible - 1e-9) * geometry.signed_area(polygons).abs()).numpy()


def _as_sample(pixels: np.ndarray) -> Sample:
    height, width = pixels.shape[:2]
    return {"image": torch.from_numpy(pixels).permute(2, 0, 1), "height": height, "width": width}
