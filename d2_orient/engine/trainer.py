"""The training loop."""

import logging
import math
import secrets
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.engine import TrainerBase
from detectron2.modeling import META_ARCH_REGISTRY, build_model
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng
from detectron2.utils.events import EventStorage
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from .. import checkpoint
from ..data.loaders import TrainingWindows
from ..data.mapper import RotatedDatasetMapper
from ..data.rasters import DecodedImages
from ..errors import ConfigError, OrientError, WeightsError
from ..loading import LOADED_BY_CALLER
from ..modeling import OrientedDetector
from ..modeling.registry import lookup
from .hooks import Clock, Reporter
from .plan import labelled_tests, plan_data
from .run_folder import RunFolder
from .scoring import Results, cost_in_steps, score_model
from .solver import WeightAverage, build_optimizers, rate_factor

logger = logging.getLogger(__name__)

_CHOSEN_BY = "AP50_voc12"
# A resumed run cannot change these.
_FIXED_FOR_A_RUN = (
    "ORIENT.INPUT.SCALE",
    "ORIENT.SOLVER.OPTIMIZER",
    "ORIENT.BACKBONE.PRETRAINED",
    "ORIENT.BACKBONE.FROZEN_NORM",
)


class Trainer(TrainerBase):
    """Trains the model of a config: ``Trainer(cfg).train()``.

    Detectron2's hooks can be added with ``register_hooks``. `cfg` is left as it is; ``self.cfg``
    is the completed copy that goes into ``config.yaml`` and the checkpoints.
    """

    def __init__(self, cfg: CfgNode, started: float | None = None) -> None:
        """`started` is the ``time.monotonic`` from which ``ORIENT.SOLVER.MINUTES`` counts."""
        super().__init__()
        started = time.monotonic() if started is None else started
        self.cfg = cfg = cfg.clone()
        cfg.defrost()
        self.folder = RunFolder(cfg.OUTPUT_DIR)
        if cfg.SOLVER.IMS_PER_BATCH % comm.get_world_size():
            raise ConfigError("SOLVER.IMS_PER_BATCH must be a multiple of the number of processes")
        self.data = plan_data(cfg)
        cfg.ORIENT.CLASSES = self.data.classes
        cfg.ORIENT.INPUT.SCALE = cfg.ORIENT.INPUT.SCALE or 1.0
        if cfg.SEED < 0:
            cfg.SEED = comm.all_gather(secrets.randbelow(2**31))[0]
        seed_all_rng(cfg.SEED + comm.get_rank())
        torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK

        self.model = self._build_model()
        self.optimizers = build_optimizers(cfg, self.model)
        share = cfg.ORIENT.SOLVER.AVERAGE
        self.average = WeightAverage(self.model, share) if share else None
        self._stepped: nn.Module = self.model
        if comm.get_world_size() > 1:
            devices = [comm.get_local_rank()] if self.model.device.type == "cuda" else None
            self._stepped = DistributedDataParallel(self.model, devices, broadcast_buffers=False)

        images = DecodedImages(self.folder.decoded_images)
        mapper = RotatedDatasetMapper(cfg, True, scenes=self.data.train, images=images)
        self.windows = TrainingWindows(
            mapper, cfg.SOLVER.IMS_PER_BATCH, cfg.SEED, cfg.DATALOADER.NUM_WORKERS
        )
        self.max_iter = cfg.SOLVER.MAX_ITER
        self.best = -math.inf
        closing = cost_in_steps(cfg, self.model, self.data.scored)
        self.clock = Clock(started, cfg.ORIENT.SOLVER.MINUTES, closing)
        self.reporter = Reporter(self.folder.path, self.clock) if comm.is_main_process() else None
        self.register_hooks([self.clock, self.reporter])
        self._batches = self.windows.starting_at(0)

    @property
    def predicting_model(self) -> OrientedDetector:
        """The model that is scored and saved: the weight average, if there is one."""
        return self.average.model if self.average else self.model

    def resume_or_load(self, resume: bool = True) -> None:
        """With `resume`, continue from the last checkpoint in ``OUTPUT_DIR`` if there is one.

        Otherwise the run starts from ``MODEL.WEIGHTS``, which are loaded already.
        """
        if not (resume and (path := self.folder.last_checkpoint())):
            return
        stored = checkpoint.read(path)
        checkpoint.verify(stored, self.cfg, path)
        if "trainer" not in stored:
            raise WeightsError(f"{path} holds no training state to resume from")
        state = stored["trainer"]
        for key in _FIXED_FOR_A_RUN:
            was, now = stored["config"][key], checkpoint.flatten(self.cfg)[key]
            if was != now:
                raise ConfigError(f"cannot resume: {key} is {now}, but was {was} for {path}")
        self.model.load_state_dict(state["model"] or stored["model"])
        self.predicting_model.load_state_dict(stored["model"])
        for optimizer, saved in zip(self.optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)
        self.best = state["best"]
        self.start_iter = stored["iteration"] + 1
        self.cfg.SEED = self.windows.seed = stored["config"]["SEED"]
        self._batches = self.windows.starting_at(self.start_iter)
        self.clock.started -= state["seconds"]
        if self.clock.minutes:
            longer = self.clock.minutes > stored["config"]["ORIENT.SOLVER.MINUTES"]
            self.max_iter = max(state["max_iter"], self.start_iter + longer)
        logger.info("Resuming after step %d", self.start_iter)

    def train(self) -> Results:
        """Train to the end, save ``model_final.pth`` and score it."""
        if comm.is_main_process():
            self.folder.lock()
        try:
            if comm.is_main_process() and not self.start_iter:
                self.folder.refuse_if_used()
            with EventStorage(self.start_iter) as self.storage:
                self.iter = self.start_iter
                self.before_train()
                try:
                    return self._run()
                finally:
                    self.after_train()
        finally:
            if comm.is_main_process():
                shutil.rmtree(self.folder.decoded_images, ignore_errors=True)
                self.folder.unlock()

    def run_step(self) -> None:
        """One step of the optimiser."""
        solver = self.cfg.ORIENT.SOLVER
        rate = self.cfg.SOLVER.BASE_LR * rate_factor(self.iter, self.max_iter, solver)
        groups = [group for optimizer in self.optimizers for group in optimizer.param_groups]
        parameters = [parameter for group in groups for parameter in group["params"]]
        for group in groups:
            group["lr"] = rate * group.get("rate_scale", 1)
        began = time.perf_counter()
        batch = next(self._batches)
        waited = time.perf_counter() - began
        losses = self._stepped(batch)
        total = torch.stack(list(losses.values())).sum()
        for parameter in parameters:
            parameter.grad = None
        total.backward()
        norm = nn.utils.clip_grad_norm_(parameters, solver.CLIP_NORM, foreach=True)
        values = torch.stack([*losses.values(), total, norm]).detach().tolist()
        if not math.isfinite(sum(values)):
            raise OrientError(f"training diverged at step {self.iter + 1}: lower SOLVER.BASE_LR")
        for optimizer in self.optimizers:
            optimizer.step()
        if self.average:
            self.average.update(self.iter)
        names = [*losses, "total_loss", "gradient_norm"]
        self.storage.put_scalars(**dict(zip(names, values, strict=True)), data_time=waited)
        self.storage.put_scalar("lr", rate, smoothing_hint=False)

    @classmethod
    def build_model(cls, cfg: CfgNode) -> OrientedDetector:
        """Detectron2's ``build_model``, with clear errors. It loads no checkpoint."""
        lookup(META_ARCH_REGISTRY, cfg.MODEL.META_ARCHITECTURE, "MODEL.META_ARCHITECTURE")
        if cfg.MODEL.DEVICE.startswith("cuda") and not torch.cuda.is_available():
            raise ConfigError("MODEL.DEVICE is cuda, but PyTorch sees no GPU")
        return build_model(cfg)

    @classmethod
    def test(
        cls, cfg: CfgNode, model: OrientedDetector, names: Sequence[str] | None = None
    ) -> Results:
        """Score `model` on these data sets, or on the labelled ones of ``DATASETS.TEST``."""
        names = labelled_tests(cfg, model.classes) if names is None else names
        return {name: score_model(cfg, model, name, save=True) for name in names}

    def _build_model(self) -> OrientedDetector:
        """The model, with those tensors of ``MODEL.WEIGHTS`` that do not depend on the classes."""
        cfg, source = self.cfg.clone(), self.cfg.MODEL.WEIGHTS
        resumable = self.folder.last_checkpoint()  # then the run is either resumed or refused
        if resumable or source:
            cfg.MODEL.WEIGHTS = LOADED_BY_CALLER
        if resumable or not source:
            return self.build_model(cfg)
        stored = checkpoint.read(source)
        checkpoint.verify_network(stored, cfg, source)
        model = self.build_model(cfg)
        own = model.state_dict()
        fitting = {k: v for k, v in stored["model"].items() if k in own and v.shape == own[k].shape}
        model.load_state_dict(own | fitting)
        afresh = ", ".join(key for key in own if key not in fitting)
        logger.info("Loaded %s%s", source, afresh and f"; starting afresh: {afresh}")
        return model

    def _run(self) -> Results:
        cfg = self.cfg
        if comm.is_main_process():
            self.folder.write_config(cfg)
        self.model.train()
        while self.iter < self.max_iter:
            self.before_step()
            self.run_step()
            self.after_step()
            self.iter += 1
            if self.iter < self.max_iter:
                if (name := self.data.validation) and _due(self.iter, cfg.TEST.EVAL_PERIOD):
                    self._record({name: score_model(cfg, self.predicting_model, name)})
                if _due(self.iter, cfg.SOLVER.CHECKPOINT_PERIOD):
                    self._save(f"{self.iter - 1:07d}")
        self._batches.close()
        if self.iter > self.start_iter:
            self._save("final")
        results = self.test(cfg, self.predicting_model, self.data.scored)
        self._record(results)
        return results

    def _record(self, results: Results) -> None:
        """Log scores, and keep the weights if they are the best so far on validation."""
        if self.reporter is None:
            return
        self.storage.iter = self.iter  # the writers skip a step that they have written
        for name, result in results.items():
            scalars = {f"{name}/{key}": value for key, value in result["bbox"].items()}
            self.storage.put_scalars(**scalars, smoothing_hint=False)
        self.reporter.write()
        validation = self.data.validation
        if validation and (value := results[validation]["bbox"][_CHOSEN_BY]) > self.best:
            self.best = value
            self._write(self.folder.checkpoint("best"))

    def _save(self, name: str) -> None:
        if not comm.is_main_process():
            return
        state = {
            "model": self.model.state_dict() if self.average else None,
            "optimizers": [optimizer.state_dict() for optimizer in self.optimizers],
            "best": self.best,
            "seconds": self.clock.elapsed,
            "max_iter": self.max_iter,
        }
        path = self.folder.checkpoint(name)
        self._write(path, trainer=state)
        self.folder.mark_last(path)
        self.folder.write_config(self.cfg)

    def _write(self, path: Path, **extra: Any) -> None:
        self.cfg.SOLVER.MAX_ITER = self.max_iter
        checkpoint.write(
            path, self.cfg, self.predicting_model.state_dict(), iteration=self.iter - 1, **extra
        )
        logger.info("Saved %s", path)


def _due(step: int, period: int) -> bool:
    return period > 0 and step % period == 0
