"""Running a model over a data set to score it."""

from collections.abc import Sequence
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from rich import get_console
from rich.progress import track

from ..data.catalog import scenes_of
from ..data.loaders import WholeScenes
from ..evaluation import RotatedDetectionEvaluator
from ..modeling import OrientedDetector
from ..tiling import cover

Result = dict[str, dict[str, float]]  # "bbox" -> metric -> percent
Results = dict[str, Result]  # by data set

_PRICE_OF_A_PIXEL = 0.5  # in scoring, as a share of its price in training


def score_model(cfg: CfgNode, model: OrientedDetector, name: str, save: bool = False) -> Result:
    """Score `model` on a data set. `save` writes scores and a picture under ``OUTPUT_DIR``."""
    folder = Path(cfg.OUTPUT_DIR, "inference", name) if save else None
    evaluator = RotatedDetectionEvaluator(name, folder, model.classes)
    batches = WholeScenes(evaluator.scenes, cfg.DATALOADER.NUM_WORKERS)
    quiet = not (comm.is_main_process() and get_console().is_terminal)
    was_training, was_tuning = model.training, torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = False  # tuning for each size of scene costs more than it saves
    model.eval()
    try:
        for inputs in track(batches, "Scoring", transient=True, disable=quiet):
            evaluator.process(inputs, model(inputs))
    finally:
        model.train(was_training)
        torch.backends.cudnn.benchmark = was_tuning
    return evaluator.evaluate()


def cost_in_steps(cfg: CfgNode, model: OrientedDetector, names: Sequence[str]) -> float:
    """About how many training steps take as long as scoring these data sets."""
    search, pixels = model.search, 0
    for scene in (scene for name in names for scene in scenes_of(name) if scene.labelled):
        for scale in search.scales_for(scene.height, scene.width):
            size = int(scene.height * scale), int(scene.width * scale)
            windows = cover(*size, search.window, search.overlap)
            pixels += len(windows) * windows[0].x1 * windows[0].y1
    return _PRICE_OF_A_PIXEL * pixels / (cfg.SOLVER.IMS_PER_BATCH * cfg.ORIENT.AUGMENT.CROP**2)
