"""Running a model over a data set, to score it or to write a submission."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.evaluation import DatasetEvaluator, inference_on_dataset
from detectron2.structures import Instances
from detectron2.utils import comm
from rich import get_console
from rich.progress import track
from torch import nn

from ..data.catalog import scenes_of
from ..data.loaders import WholeImages
from ..data.mapper import Sample
from ..data.rasters import Bands, View, open_raster
from ..data.records import Scene
from ..errors import DataError, ImageError
from ..evaluation import RotatedDetectionEvaluator, task1
from ..evaluation.analysis import Thresholds, best_thresholds
from ..evaluation.scoring import Matches, PolygonDetections
from ..modeling import OrientedDetector
from ..system.prefetch import prefetch
from ..tiling import Search
from .detecting import detect_scenes

logger = logging.getLogger(__name__)

Result = dict[str, dict[str, float]]  # "bbox" -> metric -> percent
Results = dict[str, Result]  # by data set

_PRICE_OF_A_PIXEL = 0.25  # in scoring, as a share of its price in training
_PRICE_OF_A_WINDOW = 0.1  # steps, on a GPU, which waits while the CPU reads it and suppresses


def predictions(
    cfg: CfgNode, model: OrientedDetector, scenes: Sequence[Scene]
) -> Iterator[tuple[Scene, Instances | ImageError]]:
    """This process's share of `scenes`, each opened while those before it are searched."""
    bands, share = Bands.from_config(cfg), scenes[comm.get_rank() :: comm.get_world_size()]

    def opened(scene: Scene) -> View | ImageError:
        try:
            return replace(bands.view(open_raster(scene.image)), area=scene.area)
        except ImageError as error:
            return error

    views = prefetch(opened, share, max(1, cfg.DATALOADER.NUM_WORKERS))
    quiet = not (comm.is_main_process() and get_console().is_terminal)
    was_training, was_tuning = model.training, torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = False  # tuning for each size of scene costs more than it saves
    model.eval()
    try:
        shown = track(share, "Scoring", transient=True, disable=quiet)
        for scene, result in zip(shown, detect_scenes(model, views), strict=True):
            if isinstance(result, DataError) and not isinstance(result, ImageError):
                raise result
            yield scene, result
    finally:
        model.train(was_training)
        torch.backends.cudnn.benchmark = was_tuning


def score_model(
    model: nn.Module, loader: Iterable[list[Sample]], evaluator: DatasetEvaluator
) -> Result:
    """Detectron2's ``inference_on_dataset``. With only our own parts, scenes are read by window."""
    if not (
        isinstance(model, OrientedDetector)
        and isinstance(loader, WholeImages)
        and isinstance(evaluator, RotatedDetectionEvaluator)
    ):
        return inference_on_dataset(model, loader, evaluator)
    evaluator.reset()
    for scene, instances in predictions(loader.cfg, model, evaluator.scenes):
        if isinstance(instances, ImageError):
            evaluator.unreadable.append(str(instances))
        else:
            sample = {"file_name": str(scene.image), "image_id": scene.name}
            evaluator.process([sample], [{"instances": instances, "class_names": model.classes}])
    return evaluator.evaluate()


def thresholds_on(
    cfg: CfgNode, model: OrientedDetector, scenes: Sequence[Scene]
) -> Thresholds | None:
    """The best thresholds on these scenes, for the main process."""
    share = {
        str(scene.image): PolygonDetections.of(instances)
        for scene, instances in predictions(cfg, model, scenes)
        if isinstance(instances, Instances)
    }
    found = {image: own for part in comm.gather(share) for image, own in part.items()}
    return best_thresholds(Matches(scenes, found, model.classes)) if found else None


def write_submission(cfg: CfgNode, model: OrientedDetector, name: str) -> None:
    """Write the zip that DOTA's server takes, for all images of a data set."""
    scenes = scenes_of(name)
    task1.check_names((scene.name, scene.image) for scene in scenes)
    share = {}
    for scene, instances in predictions(cfg, model, scenes):
        if isinstance(instances, ImageError):
            raise instances
        share[scene.name] = PolygonDetections.of(instances)
    shares = comm.gather(share)
    if comm.is_main_process():
        path = Path(cfg.OUTPUT_DIR, "inference", name, "Task1.zip")
        found = {image: own for share in shares for image, own in share.items()}
        task1.write_zip(path, dict(sorted(found.items())), model.classes)
        logger.info(
            "%s has no labels. The submission for its %d images is %s", name, len(found), path
        )


def cost_in_steps(cfg: CfgNode, scenes: Iterable[Scene]) -> list[float]:
    """About how many training steps take as long as searching each of these scenes."""
    search = Search.from_config(cfg)
    step = cfg.SOLVER.IMS_PER_BATCH * cfg.ORIENT.AUGMENT.CROP**2

    least = _PRICE_OF_A_WINDOW if cfg.MODEL.DEVICE.startswith("cuda") else 0

    def cost(scene: Scene) -> float:
        passes = search.passes(scene.height, scene.width, scene.pixel_size)
        return len(search.symmetries) * sum(
            len(own) * max(least, _PRICE_OF_A_PIXEL * own[0].x1 * own[0].y1 / step)
            for *_, own in passes
        )

    return [cost(scene) if scene.labelled and scene.has_image else 0.0 for scene in scenes]
