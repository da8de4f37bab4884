"""The ``export`` command: a checkpoint as one ONNX file."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from detectron2.structures import Instances

from .. import checkpoint, geometry
from ..config import describe
from ..data.formats.folders import Folder
from ..data.generated import generate_scene
from ..data.rasters import Bands, open_raster
from ..deploy import LoadedModel, load_export, load_model
from ..deploy.int8 import quantised
from ..deploy.standalone import write_standalone
from ..deploy.tracing import write_onnx
from ..errors import DataError, OrientError
from ..files import is_own_output, prepare, writing
from ..tiling import Pyramid, Resize, warp

logger = logging.getLogger(__name__)

_WINDOWS, _SIDE = 96, 384  # for int8: two in three calibrate it, and the others check it
_LEAST_OBJECTS, _LEAST_AGREEMENT = 10, 0.9
_ON_THE_CPU = "MODEL.DEVICE", "cpu", "ORIENT.PRECISION", "float32"


def export(
    model: Path,
    output: Path,
    int8: Path | None = None,
    config: str | None = None,
    standalone: bool = False,
) -> None:
    """Write `output`, if it agrees with PyTorch on an image that it was not traced on.

    `int8` is a folder of typical images, with which to quantise it. `config` is for a checkpoint
    that does not describe its model. A `standalone` graph gives the final boxes of one image.
    """
    if output.suffix.lower() != ".onnx" or model.suffix.lower() == ".onnx":
        raise OrientError("export takes a checkpoint, and an --output that ends in .onnx")
    if int8 and standalone:
        raise OrientError("a standalone export is in float32: leave out --int8 or --standalone")
    prepare(output)
    loaded = load_model(model, _ON_THE_CPU, config=config)
    description = describe(loaded.cfg) | {
        "format_version": checkpoint.FORMAT_VERSION,
        "score_threshold": loaded.threshold,
        "class_thresholds": loaded.class_thresholds,
    }
    if standalone:
        with writing(output) as partial:
            counts = write_standalone(partial, loaded.detector, description, _trial_image(loaded))
        logger.info(
            "Wrote %s. On a generated image it gives %d of PyTorch's %d boxes.", output, *counts
        )
        return
    windows = _sample_windows(int8, loaded) if int8 else []
    expected = _detections(loaded, windows[::3])
    count = sum(int((found.scores >= loaded.threshold).sum()) for found in expected)
    if int8 and count < _LEAST_OBJECTS:
        raise DataError(f"the model finds too few objects in {int8} to calibrate on it")
    with writing(output) as partial:
        error = write_onnx(partial, loaded.detector, description)
        verdict = f"On a second image it is within {error:.1e} of PyTorch."
        if windows:
            calibrating = [window for i, window in enumerate(windows) if i % 3]
            partial.write_bytes(quantised(partial.read_bytes(), calibrating))
            found = _detections(load_export(partial, _ON_THE_CPU), windows[::3])
            share = _agreement(expected, found, loaded.threshold)
            verdict = f"On other windows, int8 and float32 agree on {share:.1%} of {count} objects."
            if share < _LEAST_AGREEMENT:
                raise OrientError(f"{verdict} That is too few to save it: export without --int8")
    logger.info("Wrote %s. %s", output, verdict)


def _trial_image(model: LoadedModel) -> np.ndarray:
    """A generated scene, in the model's bands and values."""
    bands, (scene, _) = Bands.from_config(model.cfg), generate_scene(np.random.default_rng(0), 500)
    shares = scene[:411, :, np.arange(len(bands.mean)) % 3] / 255
    return np.interp(shares, (0, 1), bands.range).round(6).astype(bands.dtype or "uint8")


def _sample_windows(folder: Path, model: LoadedModel) -> list[np.ndarray]:
    """Windows from anywhere in images spread over the folder, as the network would get them."""
    paths = Folder(folder.resolve()).images() if folder.is_dir() else []
    paths = [path for path in paths if not is_own_output(path)]
    if not paths:
        raise DataError(f"--int8 takes a folder of images, and {folder} is not one")
    bands, rng, windows = Bands.from_config(model.cfg), np.random.default_rng(0), []
    search = model.detector.search
    for index, count in Counter(i * len(paths) // _WINDOWS for i in range(_WINDOWS)).items():
        view = bands.view(open_raster(paths[index]))
        height, width, _ = view.shape
        base = search.resize.factors(height, width, view.raster.pixel_size)
        levels = rng.geometric(0.5, (count, 1)).clip(max=search.pyramid.levels) - 1
        for factors in rng.choice(search.scales, (count, 1)) * base / 2**levels:
            shift = -np.round(rng.random(2) * (factors * (width, height) - _SIDE).clip(0))
            pixels = warp(view, np.diag(factors), shift, (_SIDE, _SIDE), bands.mean)
            windows.append(pixels.astype(np.float32))
    return windows


def _detections(model: LoadedModel, windows: Sequence[np.ndarray]) -> list[Instances]:
    search = model.detector.search
    # The windows are resized already.
    search.resize, search.scales, search.pyramid = Resize(), (1.0,), Pyramid()
    return [output["instances"] for output in model.detector([{"image": w} for w in windows])]


def _agreement(first: list[Instances], second: list[Instances], threshold: float) -> float:
    """The share of either side's confident boxes that the other side has too."""
    agreed = []
    for one, other in zip(first + second, second + first, strict=True):
        sure = one[one.scores >= threshold]
        overlaps = geometry.pairwise_iou(sure.pred_boxes.tensor, other.pred_boxes.tensor)
        same = sure.pred_classes[:, None] == other.pred_classes
        agreed.append(((overlaps > 0.5) & same).any(1))
    return torch.cat(agreed).float().mean().item()
