"""Filling in what a config leaves to the training data: bands, resolution, sizes and schedule."""

import logging
from collections.abc import Sequence

import numpy as np
from detectron2.config import CfgNode

from ..config import chosen_keys
from ..config.ranges import MOST_LEVELS
from ..errors import ConfigError
from ..tiling import Pyramid, Resize, object_sizes, window_and_overlap
from ..tiling.pyramid import REPORTED
from .rasters.statistics import measure
from .records import Scene
from .sampling import scales_of
from .summary import boxes_of

logger = logging.getLogger(__name__)

_LONG_PERCENTILE, _SMALL_PERCENTILE = 97, 2
_FILL = 0.85  # of a crop's side, by a long object
_SMALL, _THIN, _SHORTEST = 28.0, 8.0, 8.0  # px that shrinking leaves small, thin and all objects
_HANDOVER_A_MEDIAN, _HANDOVERS = 2, (Pyramid.handover, 112)
_HANDOVER_IN_A_CROP = 0.42  # of its side, at the most
_STEPS_A_ROOT_OBJECT, _STEPS = 300, (3000, 200_000)


def fit_config(cfg: CfgNode, scenes: Sequence[Scene]) -> None:
    """Set the keys of `cfg` that ask to be learned. The others stay as they are."""
    keys = cfg.ORIENT
    if keys.INPUT.VALUE_RANGE:
        raise ConfigError(
            "ORIENT.INPUT.VALUE_RANGE is for predicting. Training learns the values of its "
            "images, which must all be of one type"
        )
    if not keys.INPUT.DTYPE:
        _fit_bands(cfg, scenes)
    if not keys.INPUT.RESOLUTION:
        metres = [max(scene.pixel_size) for scene in scenes if scene.pixel_size]
        keys.INPUT.RESOLUTION = float(np.median(metres)) if len(metres) == len(scenes) else -1.0
        if keys.INPUT.RESOLUTION > 0:
            logger.info("Rasters are resampled to %.3g m a pixel", keys.INPUT.RESOLUTION)
    if keys.HEAD.HEADING and keys.HEAD.REFINE and not keys.HEADING_CLASSES:
        headed = sorted({c for scene in scenes for c in scene.headed if c in scene.classes})
        keys.HEADING_CLASSES = tuple(keys.CLASSES[index] for index in headed)
        if headed:
            logger.info("The labels give a heading for: %s", ", ".join(keys.HEADING_CLASSES))
    boxes, classes = _targets(scenes, Resize.from_config(cfg))
    if not keys.INPUT.SCALE:
        keys.INPUT.SCALE = (
            1.0 if keys.AUGMENT.CROP else _scale(boxes, classes, Pyramid.from_config(cfg))
        )
        boxes[:, 2:4] *= keys.INPUT.SCALE
    sizes, learned = object_sizes(boxes), not (keys.INPUT.LEVELS and keys.AUGMENT.CROP)
    if not keys.INPUT.HANDOVER:
        keys.INPUT.HANDOVER = _handover(sizes, keys.AUGMENT.CROP)
    if not keys.INPUT.LEVELS:
        tallest = Pyramid(MOST_LEVELS, keys.INPUT.HANDOVER)
        keys.INPUT.LEVELS = 1 + int(tallest.level_of(sizes.max() / REPORTED))
    sides = boxes[:, 2:4] / 2.0 ** Pyramid.from_config(cfg).level_of(sizes)[:, None]
    long, least = float(np.percentile(sides[:, 0], _LONG_PERCENTILE)), keys.AUGMENT.LEAST_CROP
    if not keys.AUGMENT.CROP:
        keys.AUGMENT.CROP = int(np.clip(32 * round(long / _FILL / 32), least, 2 * least))
    if learned:
        values = keys.INPUT.SCALE, keys.INPUT.LEVELS, keys.AUGMENT.CROP
        logger.info("From the labels: scale %g, an image pyramid of %d, crops of %d px", *values)
    keys.WINDOW.SIZE, keys.WINDOW.OVERLAP = window_and_overlap(cfg, long)
    if not cfg.SOLVER.MAX_ITER:
        steps = np.clip(_STEPS_A_ROOT_OBJECT * len(boxes) ** 0.5, *_STEPS)
        cfg.SOLVER.MAX_ITER = int(round(steps * 8 / cfg.SOLVER.IMS_PER_BATCH, -2)) or 100
    _warn_of_unlearnable_objects(cfg, sides)


def _fit_bands(cfg: CfgNode, scenes: Sequence[Scene]) -> None:
    """Ordinary pictures keep the normalisation that the trunk was pretrained with."""
    keys = cfg.ORIENT.INPUT
    found = measure([scene.image for scene in scenes], keys.BANDS)
    keys.DTYPE = found.dtype
    if not found.ordinary:
        keys.RANGE = found.range
        if "MODEL.PIXEL_MEAN" not in chosen_keys(cfg):
            cfg.MODEL.PIXEL_MEAN, cfg.MODEL.PIXEL_STD = found.mean, found.std
        if len(cfg.MODEL.PIXEL_MEAN) != 3:  # DefaultPredictor would reverse the bands for RGB
            cfg.INPUT.FORMAT = "BGR"
        means = ", ".join(f"{value:.4g}" for value in cfg.MODEL.PIXEL_MEAN)
        logger.info(
            "The model takes %d bands of %s, with means %s", len(found.mean), found.dtype, means
        )


def _targets(scenes: Sequence[Scene], resize: Resize) -> tuple[np.ndarray, np.ndarray]:
    """The boxes of the objects to learn, with their sides resized, and their classes."""
    boxes = boxes_of(scenes)
    classes, difficult = np.concatenate([(s.classes, s.difficult) for s in scenes], axis=1)
    wanted = (boxes[:, 3] >= 1) & (difficult < 2)
    scales = np.repeat(scales_of(scenes, resize), [len(scene.quads) for scene in scenes])
    boxes[:, 2:4] *= scales[:, None]
    return boxes[wanted], classes[wanted]


def _scale(boxes: np.ndarray, classes: np.ndarray, pyramid: Pyramid) -> float:
    """Shrink until large objects need no further level, or a class's small ones would blur."""
    measures = np.column_stack([object_sizes(boxes), boxes[:, 3]])
    lows = [np.percentile(measures[classes == c], _SMALL_PERCENTILE, 0) for c in np.unique(classes)]
    least = max(np.divide((_SMALL, _THIN), lows).max(), _SHORTEST / boxes[:, 2].min())
    scale = max(least, pyramid.handover * 2 ** (pyramid.levels - 1) / measures[:, 0].max())
    return 1.0 if scale > 0.85 else float(f"{scale:.2g}")


def _handover(sizes: np.ndarray, crop: int) -> float:
    """Where most objects are large, they are worth seeing in more detail. It must fit any crop."""
    handover = np.clip(round(_HANDOVER_A_MEDIAN * np.median(sizes)), *_HANDOVERS)
    return float(min(handover, _HANDOVER_IN_A_CROP * crop or np.inf))


def _warn_of_unlearnable_objects(cfg: CfgNode, sides: np.ndarray) -> None:
    """`sides` are each object's length and width at its own level of the pyramid."""
    keys = cfg.ORIENT.AUGMENT
    least, most = (end(keys.SCALES) * end(keys.JITTER) for end in (min, max))
    faults = {
        f"too large for a {keys.CROP} px crop: set ORIENT.INPUT.LEVELS 0, raise "
        "ORIENT.AUGMENT.CROP or lower ORIENT.INPUT.SCALE": (
            sides[:, 0] * least * keys.MIN_VISIBLE > keys.CROP
        ),
        "under 1 px wide once shrunk: raise ORIENT.INPUT.SCALE or ORIENT.INPUT.HANDOVER": (
            sides[:, 1] * most < 1
        ),
    }
    for fault, affected in faults.items():
        if count := affected.sum():
            logger.warning("%d of %d training objects are %s", count, len(sides), fault)
