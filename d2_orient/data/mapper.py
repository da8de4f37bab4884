"""From a labelled scene to a model's input."""

import functools
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.structures import Instances, RotatedBoxes
from torch.nn import functional

from .. import geometry
from ..config import resolve
from ..errors import ImageError
from ..tiling import Pixels, Pyramid, Resize, object_sizes
from ..tiling.pyramid import IGNORED, TAUGHT
from .augmentation import Augmentation, Warp
from .catalog import classes_by_file, model_classes
from .classes import class_key
from .fronts import fronts_of
from .rasters import Bands, DecodedImages, open_raster
from .records import Record, Scene
from .sampling import CropSampler, Place
from .selection import ALL_CLASSES, ClassMatch, ClassSelection
from .splits import labelled_scenes

logger = logging.getLogger(__name__)

Sample = dict[str, Any]  # one input of a model

CEILING_STRIDE = 8  # px

# Ground that may not have been labelled is background, but for what clearly looks like an object.
_DOUBTFUL_CEILING = 0.2
_MIN_SIDE = 1 - 1e-3  # px, less a rounding error
_TRIES = 50  # for a scene whose image can be read
_TRIES_TO_FIT = 4  # for an object that fits what is left of a mosaic
_SPLITS = (0.3, 0.7)  # between these shares of its side, a window is cut into a mosaic
_CONTEXT = 16  # px that a part of a mosaic is larger than its object, at the least


class _Shot(NamedTuple):
    """What will fill a tile."""

    place: Place
    warp: Warp
    image: Pixels
    level: int  # of the pyramid, at which `image` is


class RotatedDatasetMapper:
    """Maps a record of Detectron2's data set format to a model's input.

    In testing that is the whole image. In training it is one augmented window, with

    - ``image``: ``Tensor[bands, H, W]``, 8-bit or else float32;
    - ``instances``: ``gt_boxes`` (`RotatedBoxes`, never clipped), ``gt_classes`` and ``gt_fronts``:
      the unit vector (x, y) that each object faces along, or 0 if its label does not say;
    - ``ignore``: ``Tensor[H, W]``, true on objects that are neither targets nor background;
    - ``ceilings``: ``Tensor[H / 8, W / 8, classes]``, if not all is labelled: the score above which
      a class is not taught there, which is 0 for a class or a place that the labels leave out;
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
        on_object: float = 0.0,
        mined: float = 0.0,
        pyramid: Pyramid | None = None,
        min_visible: float = 0.7,
        upright_classes: Sequence[int] = (),
        bands: Bands | None = None,
        images: DecodedImages | None = None,
        classes: Sequence[str] = (),
        selection: ClassSelection = ALL_CLASSES,
        record_classes: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        """`scenes` fill the other parts of a mosaic, and `images` keeps them decoded.

        A record's objects are matched with the model's `classes` by its ``class_names``, or else
        by the `record_classes` of its file.
        """
        self.classes = classes
        self.selection = selection
        self.record_classes = record_classes or {}
        self.is_train = is_train
        self.crop = crop
        self.augmentation = augmentation or Augmentation()
        self.scenes = scenes
        self.mosaic = mosaic
        self.pyramid = pyramid or Pyramid()
        self.min_visible = min_visible
        self.upright_classes = np.array(upright_classes, np.int64)
        self.bands = bands or Bands()
        self.images = images or DecodedImages(bands=self.bands)
        self._unreadable: dict[Path, str] = {}
        self._sampler_of = functools.partial(
            CropSampler, resize=self.augmentation.resize, pyramid=self.pyramid, on_object=on_object
        )
        self.sampler = self._sampler_of(scenes, balance=balance, mined=mined)

    @classmethod
    def from_config(
        cls, cfg: CfgNode, is_train: bool = True, scenes: Sequence[Scene] | None = None
    ) -> dict[str, Any]:
        """Without `scenes`, mosaics draw on ``DATASETS.TRAIN``."""
        cfg = resolve(cfg)
        if not is_train:
            return {"is_train": False, "bands": Bands.from_config(cfg)}
        keys, names = cfg.ORIENT.AUGMENT, cfg.DATASETS.TRAIN
        classes, selection = model_classes(cfg), ClassSelection.from_config(cfg)
        record_classes = classes_by_file(names) if scenes is None else {}
        if scenes is None:
            scenes = labelled_scenes(names, classes, selection) if keys.MOSAIC else ()
            scenes = [scene for scene in scenes if scene.has_image]
        if not (cfg.ORIENT.INPUT.LEVELS and keys.CROP):
            logger.warning(
                "The scale, levels and crop are not fitted to the labels, so large objects may "
                "not be learned. Pass the config through d2_orient.training_config first"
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
            ),
            "scenes": scenes,
            "classes": classes,
            "selection": selection,
            "record_classes": record_classes,
            "mosaic": keys.MOSAIC,
            "balance": keys.BALANCE,
            "on_object": keys.ON_OBJECT,
            "mined": keys.MINED,
            "pyramid": Pyramid.from_config(cfg),
            "min_visible": keys.MIN_VISIBLE,
            "upright_classes": [i for i, name in enumerate(classes) if class_key(name) in upright],
            "bands": Bands.from_config(cfg),
        }

    def __call__(self, record: Record) -> Sample:
        """Map one record. Training draws its randomness from NumPy's global generator."""
        source = {key: record[key] for key in ("file_name", "image_id") if key in record}
        if self.is_train:
            rng = np.random.default_rng(np.random.randint(2**31))
            scene = Scene.from_record(record)
            names = record.get("class_names") or self.record_classes.get(str(record["file_name"]))
            if names and self.classes:
                scene = ClassMatch(names, self.classes, self.selection)(scene)
            return source | self.windows([rng], scene)[0]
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
        sampler, parts = self._sampler_of([first]) if first else self.sampler, []
        ceilings: dict[int, np.ndarray] = defaultdict(self._all_labelled)
        for slot, rng in enumerate(rngs):
            cuts = 2 if self.scenes and rng.random() < self.mosaic else 0
            whole = np.array([0, 0, self.crop, self.crop])
            for tile, shot in self._tiles(whole, cuts, sampler, rng):
                x0, y0, x1, y1 = tile
                shot = shot._replace(warp=shot.warp.placed(shot.place, tile[2:] - tile[:2], rng))
                quads, *columns = self._cut(shot, canvases[slot, y0:y1, x0:x1], rng)
                if shot.place.scene.unlabelled or shot.place.scene.area:
                    _lower_ceilings(ceilings[slot], tile, shot)
                where = np.full((len(quads), 6), (*tile, slot, shot.place.level))
                headed = (columns[0][:, None] == np.array(shot.place.scene.headed)).any(1)
                parts.append((quads + tile[:2], *columns, headed, where))
        quads, classes, difficult, headed, places = map(np.concatenate, zip(*parts, strict=True))
        fronts = functional.normalize(torch.from_numpy(fronts_of(quads) * headed[:, None]).float())
        tiles, slots, levels = places[:, :4], places[:, 4], places[:, 5]
        boxes = geometry.polygons_to_boxes(torch.from_numpy(quads).float()).numpy()
        sizes = object_sizes(boxes)
        wanted = (boxes[:, 3] >= _MIN_SIDE) & (difficult < 2) & self._visible(quads, tiles)
        wanted &= self.pyramid.holds(levels, sizes, TAUGHT)
        # An object of quite another size is background here, or pieces of it would be reported.
        ignored = ~wanted & self.pyramid.holds(levels, sizes, IGNORED)

        ignore = np.zeros(canvases.shape[:3], np.uint8)
        for quad, (x0, y0, x1, y1, slot, _) in zip(quads[ignored], places[ignored], strict=True):
            outline = np.round(quad - (x0 + 0.5, y0 + 0.5)).astype(np.int32)
            cv2.fillPoly(ignore[slot, y0:y1, x0:x1], [outline], 1)
        samples = []
        for slot, canvas in enumerate(canvases):
            own = wanted & (slots == slot)
            instances = Instances(
                canvas.shape[:2],
                gt_boxes=RotatedBoxes(torch.from_numpy(boxes[own])),
                gt_classes=torch.from_numpy(classes[own]),
                gt_fronts=fronts[own],
            )
            labels = {"instances": instances, "ignore": torch.from_numpy(ignore[slot].view(bool))}
            labels |= {"ceilings": torch.from_numpy(ceilings[slot])} if slot in ceilings else {}
            samples.append(
                _as_sample(canvas) | labels | {"unreadable": [*self._unreadable.values()]}
            )
        return samples

    def _all_labelled(self) -> np.ndarray:
        side = -(-self.crop // CEILING_STRIDE)
        return np.ones((side, side, max(1, len(self.classes))), np.float32)

    def _tiles(
        self, tile: np.ndarray, cuts: int, sampler: CropSampler, rng: np.random.Generator
    ) -> Iterator[tuple[np.ndarray, _Shot]]:
        """Fill a `tile` (x0, y0, x1, y1) with one shot, and with more beside it if it leaves room.

        Two `cuts` divide it into rows and then columns, and one into columns only.
        """
        for _ in range(_TRIES_TO_FIT):
            shot = self._shot(sampler, rng)
            if ((extent := shot.warp.extent(shot.place)) <= tile[2:] - tile[:2]).all():
                break
        for axis in reversed(range(cuts)):
            least, most = (self.crop * share for share in _SPLITS)
            if (least := max(least, extent[axis] + _CONTEXT)) <= most:
                side, rest = int(rng.uniform(least, most)), tile.copy()
                if rng.random() < 0.5:
                    tile[axis + 2] = rest[axis] = side
                else:
                    tile[axis] = rest[axis + 2] = self.crop - side
                yield from self._tiles(rest, axis, self.sampler, rng)
        yield tile, shot

    def _shot(self, sampler: CropSampler, rng: np.random.Generator) -> _Shot:
        """A place in a scene whose image can be read."""
        for tries_left in reversed(range(_TRIES if sampler.scenes[1:] else 1)):
            place = sampler.draw(rng)
            try:
                image, level = self.images.halved(place.scene.image, place.level)
                break
            except ImageError as error:
                self._unreadable.setdefault(place.scene.image, str(error))
                if not tries_left:
                    raise
        return _Shot(place, self.augmentation.warp(place, rng), image, level)

    def _cut(
        self, shot: _Shot, canvas: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Paint a shot. Returns the quads, classes and flags of the objects that it may show."""
        size, scene = np.array(canvas.shape[1::-1]), shot.place.scene
        warp, tones = shot.warp, self.augmentation.tones(self.bands, rng)
        try:
            canvas[:] = warp.pixels(shot.image, shot.level, size, tones, self.bands.mean)
        except ImageError as error:  # a damaged part of a raster that is read by window
            self._unreadable.setdefault(scene.image, str(error))
            canvas[:] = self.bands.mean
            return scene.quads[:0], scene.classes[:0], scene.difficult[:0]
        quads = warp.quads(scene.quads, (scene.classes[:, None] == self.upright_classes).any(1))
        near = ((quads.max(1) > 0) & (quads.min(1) < size)).all(1)
        return quads[near], scene.classes[near], scene.difficult[near]

    def _visible(self, quads: np.ndarray, tiles: np.ndarray) -> np.ndarray:
        start, end = tiles[:, :2], tiles[:, 2:]
        frames = np.column_stack([(start + end) / 2, end - start, np.zeros(len(tiles))])
        polygons = torch.from_numpy(quads)
        seen = geometry.intersection_with_box(polygons, torch.from_numpy(frames))
        return (seen > (self.min_visible - 1e-9) * geometry.signed_area(polygons).abs()).numpy()


def _lower_ceilings(ceilings: np.ndarray, tile: np.ndarray, shot: _Shot) -> None:
    """In the cells of a tile, for all that its scene's labels do not cover."""
    left, top, right, bottom = -(-(tile - CEILING_STRIDE // 2) // CEILING_STRIDE)
    own, scene = ceilings[top:bottom, left:right], shot.place.scene
    if scene.area:
        centres = (np.mgrid[left:right, top:bottom].T + 0.5) * CEILING_STRIDE - tile[:2]
        points = shot.warp.in_scene(centres)
        doubtful = scene.doubtful.holds(points) if scene.doubtful else 0
        own[:] = np.where(scene.area.holds(points), 1, _DOUBTFUL_CEILING * doubtful)[..., None]
    own[..., list(scene.unlabelled)] = 0


def _as_sample(pixels: np.ndarray) -> Sample:
    height, width = pixels.shape[:2]
    return {"image": torch.from_numpy(pixels).permute(2, 0, 1), "height": height, "width": width}
