"""Running a model over a data set, to score it or to write a submission."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from detectron2.config import CfgNode
from detectron2.structures import Instances
from detectron2.utils import comm
from rich import get_console
from rich.progress import track

from ..data.catalog import scenes_of
from ..data.rasters import Bands, View, open_raster
from ..data.records import Scene
from ..errors import DataError, ImageError
from ..evaluation import RotatedDetectionEvaluator, task1
from ..evaluation.scoring import Found
from ..modeling import OrientedDetector
from ..prefetch import ahead
from .searching import searched

logger = logging.getLogger(__name__)

Result = dict[str, dict[str, float]]  # "bbox" -> metric -> percent
Results = dict[str, Result]  # by data set

_PRICE_OF_A_PIXEL = 0.25  # in scoring, as a share of its price in training


class Scored(NamedTuple):
    """What scoring gives the main process."""

    result: Result
    threshold: float | None  # the score with the best F1


def predictions(
    cfg: CfgNode, model: OrientedDetector, scenes: Sequence[Scene]
) -> Iterator[tuple[Scene, Instances | ImageError]]:
    """This process's share of `scenes`, each opened while those before it are searched."""
    bands, share = Bands.from_config(cfg), scenes[comm.get_rank() :: comm.get_world_size()]

    def opened(scene: Scene) -> View | ImageError:
        try:
            return bands.view(open_raster(scene.image))
        except ImageError as error:
            return error

    views = ahead(opened, share, max(1, cfg.DATALOADER.NUM_WORKERS))
    quiet = not (comm.is_main_process() and get_console().is_terminal)
    was_training, was_tuning = model.training, torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = False  # tuning for each size of scene costs more than it saves
    model.eval()
    try:
        shown = track(share, "Scoring", transient=True, disable=quiet)
        for scene, result in zip(shown, searched(model, views), strict=True):
            if isinstance(result, DataError) and not isinstance(result, ImageError):
                raise result
            yield scene, result
    finally:
        model.train(was_training)
        torch.backends.cudnn.benchmark = was_tuning


def score_model(cfg: CfgNode, model: OrientedDetector, name: str, save: bool = False) -> Scored:
    """Score `model` on a data set. `save` writes scores and a report under ``OUTPUT_DIR``."""
    folder = Path(cfg.OUTPUT_DIR, "inference", name) if save else None
    evaluator = RotatedDetectionEvaluator(name, folder, model.classes)
    for scene, instances in predictions(cfg, model, evaluator.scenes):
        if isinstance(instances, ImageError):
            evaluator.unreadable.append(str(instances))
        else:
            evaluator.process([{"file_name": scene.image}], [{"instances": instances}])
    return Scored(evaluator.evaluate(), evaluator.best_threshold)


def write_submission(cfg: CfgNode, model: OrientedDetector, name: str) -> None:
    """Write the zip that DOTA's server takes, for all images of a data set."""
    scenes = scenes_of(name)
    task1.check_names((scene.name, scene.image) for scene in scenes)
    share = {}
    for scene, instances in predictions(cfg, model, scenes):
        if isinstance(instances, ImageError):
            raise instances
        share[scene.name] = Found.of(instances)
    shares = comm.gather(share)
    if comm.is_main_process():
        path = Path(cfg.OUTPUT_DIR, "inference", name, "Task1.zip")
        found = {image: own for share in shares for image, own in share.items()}
        task1.write_zip(path, dict(sorted(found.items())), model.classes)
        logger.info(
            "%s has no labels. The submission for its %d images is %s", name, len(found), path
        )


def cost_in_steps(cfg: CfgNode, model: OrientedDetector, scenes: Iterable[Scene]) -> float:
    """About how many training steps take as long as searching these scenes."""
    pixels = sum(
        len(windows) * windows[0].x1 * windows[0].y1 * len(model.search.symmetries)
        for scene in scenes
        if scene.labelled and scene.has_image
        for *_, windows in model.search.passes(scene.height, scene.width, scene.pixel_size)
    )
    return _PRICE_OF_A_PIXEL * pixels / (cfg.SOLVER.IMS_PER_BATCH * cfg.ORIENT.AUGMENT.CROP**2)
