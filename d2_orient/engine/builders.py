"""The class methods that a trainer's subclass overrides, with ``DefaultTrainer``'s signatures."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.evaluation import DatasetEvaluator
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from ..config import chosen_keys, refuse, resolve, with_values
from ..data.catalog import model_classes
from ..data.loaders import TrainingWindows, WholeImages
from ..data.mapper import RotatedDatasetMapper, Sample
from ..data.selection import ClassSelection
from ..errors import ConfigError
from ..evaluation import RotatedDetectionEvaluator
from ..modeling import build_detector
from .plan import labelled_tests, training_scenes
from .schedule import RateSchedule
from .scoring import score_model
from .solver import build_optimizer


class Builders:
    """Builds each part of a run from a complete config, such as `training_config` gives."""

    @classmethod
    def build_model(cls, cfg: CfgNode) -> nn.Module:
        """Detectron2's ``build_model``, with clear errors. It loads no checkpoint."""
        return build_detector(cfg)

    @classmethod
    def build_optimizer(cls, cfg: CfgNode, model: nn.Module) -> Optimizer:
        """The one that ``ORIENT.SOLVER.OPTIMIZER`` names."""
        return build_optimizer(cfg, model)

    @classmethod
    def build_lr_scheduler(cls, cfg: CfgNode, optimizer: Optimizer) -> LRScheduler:
        """It takes one step after each of the optimiser's."""
        return RateSchedule(cfg, optimizer)

    @classmethod
    def build_train_loader(cls, cfg: CfgNode) -> Iterable[list[Sample]]:
        """Batches of windows from ``DATASETS.TRAIN``. Only this one resumes exactly, and mines."""
        for name, value in chosen_keys(cfg).items():
            if value and name.startswith("DATALOADER.") and name != "DATALOADER.NUM_WORKERS":
                refuse(name)
        scenes = [scene for scene in training_scenes(cfg) if not scene.damage]
        mapper = RotatedDatasetMapper(cfg, True, scenes=scenes)
        workers, pinned = cfg.DATALOADER.NUM_WORKERS, cfg.MODEL.DEVICE.startswith("cuda")
        return TrainingWindows(mapper, cfg.SOLVER.IMS_PER_BATCH, max(0, cfg.SEED), workers, pinned)

    @classmethod
    def build_test_loader(cls, cfg: CfgNode, dataset_name: str) -> Iterable[list[Sample]]:
        """The whole images of a data set."""
        return WholeImages(cfg, dataset_name)

    @classmethod
    def build_evaluator(cls, cfg: CfgNode, dataset_name: str) -> DatasetEvaluator:
        """Ours, which writes its scores and report under ``OUTPUT_DIR``."""
        folder = Path(cfg.OUTPUT_DIR, "inference", dataset_name)
        classes, selection = model_classes(cfg), ClassSelection.from_config(cfg)
        return RotatedDetectionEvaluator(dataset_name, folder, classes, selection)

    @classmethod
    def test(
        cls,
        cfg: CfgNode,
        model: nn.Module,
        evaluators: DatasetEvaluator | Sequence[DatasetEvaluator] | None = None,
    ) -> dict[str, Any]:
        """Score `model` on ``DATASETS.TEST``: the result of its one set, or each set's by name.

        Without `evaluators`, one for each set, those sets that have no labels are passed over.
        """
        cfg = resolve(cfg)
        cfg = with_values(cfg, {"ORIENT.CLASSES": getattr(model, "classes", cfg.ORIENT.CLASSES)})
        names = cfg.DATASETS.TEST
        if evaluators is None:
            names = labelled_tests(cfg, model_classes(cfg))
            evaluators = [cls.build_evaluator(cfg, name) for name in names]
        evaluators = [evaluators] if isinstance(evaluators, DatasetEvaluator) else evaluators
        if len(evaluators) != len(names):
            raise ConfigError(f"DATASETS.TEST has {len(names)} sets, and each needs an evaluator")
        results = {
            name: score_model(model, cls.build_test_loader(cfg, name), evaluator)
            for name, evaluator in zip(names, evaluators, strict=True)
        }
        return results[names[0]] if len(names) == 1 else results
