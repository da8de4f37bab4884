"""Filling in what a config leaves to the training data: bands, resolution, sizes and schedule."""

import logging
from collections.abc import Sequence

import numpy as np
from detectron2.config import CfgNode

from ..errors import ConfigError
from ..loading import normalise_by
from ..tiling import Resize, window_and_overlap
from .rasters.statistics import measure
from .records import Scene
from .summary import boxes_of

logger = logging.getLogger(__name__)

_IMAGENET_MEAN = [123.675, 116.28, 103.53]
_LONG_PERCENTILE, _THIN_PERCENTILE = 97, 10
_FILL = 0.85  # of a crop's side, by a long object
_THINNEST = 8.0  # px that a thin object keeps
_STEPS_AN_OBJECT, _STEPS = 4, (3000, 100_000)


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
        sizes = [max(scene.pixel_size) for scene in scenes if scene.pixel_size]
        keys.INPUT.RESOLUTION = float(np.median(sizes)) if len(sizes) == len(scenes) else -1.0
        if keys.INPUT.RESOLUTION > 0:
            logger.info("Rasters are resampled to %.3g m a pixel", keys.INPUT.RESOLUTION)
    boxes = boxes_of(scenes)
    if not keys.AUGMENT.CROP:
        _fit_crop(cfg, _sides(cfg, scenes, boxes))
    keys.INPUT.SCALE = keys.INPUT.SCALE or 1.0
    sides = _sides(cfg, scenes, boxes)  # at the scale that is now settled
    keys.WINDOW.SIZE, keys.WINDOW.OVERLAP = window_and_overlap(cfg, _long_and_thin(sides)[0])
    if not cfg.SOLVER.MAX_ITER:
        steps = np.clip(_STEPS_AN_OBJECT * sum(len(scene.quads) for scene in scenes), *_STEPS)
        cfg.SOLVER.MAX_ITER = int(round(steps * 8 / cfg.SOLVER.IMS_PER_BATCH, -2)) or 100
    _warn_of_large_objects(cfg, sides[:, 0])


def _fit_bands(cfg: CfgNode, scenes: Sequence[Scene]) -> None:
    """Ordinary pictures keep the normalisation that the trunk was pretrained with."""
    keys = cfg.ORIENT.INPUT
    found = measure([scene.image for scene in scenes], keys.BANDS)
    keys.DTYPE = found.dtype
    if not found.ordinary:
        keys.RANGE = found.range
        if list(cfg.MODEL.PIXEL_MEAN) == _IMAGENET_MEAN:
            normalise_by(cfg, found.mean, found.std)
        means = ", ".join(f"{value:.4g}" for value in cfg.MODEL.PIXEL_MEAN)
        logger.info(
            "The model takes %d bands of %s, with means %s", len(found.mean), found.dtype, means
        )


def _sides(cfg: CfgNode, scenes: Sequence[Scene], boxes: np.ndarray) -> np.ndarray:
    """``[N, 2]``: each object's length and width, resized as `cfg` stands."""
    resize = Resize.from_config(cfg)
    factors = [resize.factors(s.height, s.width, s.pixel_size).mean() for s in scenes]
    return boxes[:, 2:4] * np.repeat(factors, [len(s.quads) for s in scenes])[:, None]


def _long_and_thin(sides: np.ndarray) -> tuple[float, float]:
    """The length of a long object and the width of a thin one."""
    lengths, widths = (sides[sides[:, 1] > 0] if sides[:, 1].any() else np.ones((1, 2))).T
    long, thin = np.percentile(lengths, _LONG_PERCENTILE), np.percentile(widths, _THIN_PERCENTILE)
    return float(long), float(thin)


def _fit_crop(cfg: CfgNode, sides: np.ndarray) -> None:
    """Shrink until long objects fit the smallest crop, or thin ones would vanish; then widen it."""
    keys, (long, thin) = cfg.ORIENT, _long_and_thin(sides)
    least = keys.AUGMENT.LEAST_CROP
    if not keys.INPUT.SCALE:
        scale = max(min(1.0, _FILL * least / long), min(_THINNEST / thin, 1.0))
        keys.INPUT.SCALE = 1.0 if scale > 0.85 else float(f"{scale:.2g}")
        long *= keys.INPUT.SCALE
    keys.AUGMENT.CROP = int(np.clip(32 * round(long / _FILL / 32), least, 2 * least))
    logger.info("From the labels: scale %g, crops of %d px", keys.INPUT.SCALE, keys.AUGMENT.CROP)


def _warn_of_large_objects(cfg: CfgNode, lengths: np.ndarray) -> None:
    """An object that no crop can show enough of is always ignored, and so never learned."""
    keys = cfg.ORIENT.AUGMENT
    lengths = lengths * min(keys.SCALES) * min(keys.JITTER)
    if count := (lengths * keys.MIN_VISIBLE > keys.CROP).sum():
        logger.warning(
            "%d of %d training objects are too large for a %d px crop: "
            "raise ORIENT.AUGMENT.CROP or lower ORIENT.INPUT.SCALE",
            count,
            len(lengths),
            keys.CROP,
        )
