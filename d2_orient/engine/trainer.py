"""The training loop."""

import contextlib
import logging
import math
import secrets
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from detectron2.config import CfgNode
from detectron2.engine import TrainerBase
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng
from detectron2.utils.events import EventStorage
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from .. import checkpoint, hardware
from ..data.catalog import scenes_of
from ..data.loaders import TrainingWindows
from ..data.mapper import RotatedDatasetMapper, Sample
from ..data.rasters import Bands, DecodedImages
from ..data.summary import log_problems
from ..errors import ConfigError, OrientError, Stopped
from ..modeling import OrientedDetector, build_detector
from .faults import BadSteps, StopRequests
from .hooks import Clock, Reporter
from .mining import FalseAlarmMiner
from .plan import labelled_tests, plan_data
from .run_folder import RunFolder
from .scoring import Results, cost_in_steps, score_model
from .solver import WeightAverage, build_optimizers, rate_factor
from .starting import starting_model, verify_resumable

logger = logging.getLogger(__name__)

_CHOSEN_BY = "AP50_voc12"
_LESS_MEMORY = (
    "raise ORIENT.SOLVER.ACCUMULATE, which splits each batch, or lower SOLVER.IMS_PER_BATCH or "
    "ORIENT.AUGMENT.CROP"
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
        if cfg.SOLVER.IMS_PER_BATCH % (comm.get_world_size() * cfg.ORIENT.SOLVER.ACCUMULATE):
            raise ConfigError(
                "SOLVER.IMS_PER_BATCH must be a multiple of the number of processes times "
                "ORIENT.SOLVER.ACCUMULATE"
            )
        self.data = plan_data(cfg)
        if cfg.SEED < 0:
            cfg.SEED = comm.all_gather(secrets.randbelow(2**31))[0]
        seed_all_rng(cfg.SEED)
        torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK

        self._last = self.folder.last_checkpoint()  # if there is one, it is resumed or refused
        self.model = starting_model(cfg, self.data, self._last)
        self._stepped: nn.Module = self.model
        if comm.get_world_size() > 1:
            devices = [torch.cuda.current_device()] if self.model.device.type == "cuda" else None
            self._stepped = DistributedDataParallel(self.model, devices, broadcast_buffers=False)
        self.optimizers = build_optimizers(cfg, self.model)
        share = cfg.ORIENT.SOLVER.AVERAGE
        self.average = WeightAverage(self.model, share) if share else None

        images = DecodedImages(self.folder.decoded_images, Bands.from_config(cfg))
        mapper = RotatedDatasetMapper(cfg, True, scenes=self.data.train, images=images)
        self.windows = TrainingWindows(
            mapper, cfg.SOLVER.IMS_PER_BATCH, cfg.SEED, cfg.DATALOADER.NUM_WORKERS
        )
        self.max_iter = cfg.SOLVER.MAX_ITER
        self.best = -math.inf
        self.miner = FalseAlarmMiner(cfg, self.predicting_model, mapper.sampler)
        scored = (scene for name in self.data.scored for scene in scenes_of(name))
        closing = cost_in_steps(cfg, self.model, scored)
        self.clock = Clock(started, cfg.ORIENT.SOLVER.MINUTES, closing, self.miner.steps_to_come)
        self.reporter = Reporter(self.folder.path, self.clock) if comm.is_main_process() else None
        self.register_hooks([self.clock, self.reporter])
        self._batches = self.windows.starting_at(0)
        self._bad_steps, self._stops = BadSteps(self.model), StopRequests()
        self._threshold: float | None = None

    @property
    def predicting_model(self) -> OrientedDetector:
        """The model that is scored and saved: the weight average, if there is one."""
        return self.average.model if self.average else self.model

    def resume_or_load(self, resume: bool = True) -> None:
        """With `resume`, continue from the last sound checkpoint in ``OUTPUT_DIR`` if there is one.

        Otherwise the run starts from ``MODEL.WEIGHTS``, which are loaded already.
        """
        path = self._last if resume else None
        if len(set(comm.all_gather(path and path.name))) > 1:
            raise OrientError("to resume on several machines, OUTPUT_DIR must be on shared storage")
        if path is None:
            return
        stored = checkpoint.read(path)
        verify_resumable(stored, path, self.cfg, self.data)
        state = stored["trainer"]
        self.model.load_state_dict(state["model"] or stored["model"])
        self.predicting_model.load_state_dict(stored["model"])
        for optimizer, saved in zip(self.optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)
        self.best = max(state["best"], self.folder.best_score())
        self._threshold = stored.get("score_threshold")
        self.start_iter = stored["iteration"] + 1
        self.cfg.SEED = self.windows.seed = stored["config"]["SEED"]
        if "mining" in state:
            self.miner.load_state_dict(state["mining"])
        self._batches = self.windows.starting_at(self.start_iter)
        self.clock.started -= state["seconds"]
        if self.clock.minutes:
            longer = self.clock.minutes > stored["config"]["ORIENT.SOLVER.MINUTES"]
            self.max_iter = max(state["max_iter"], self.start_iter + longer)
        logger.info("Resuming after step %d, from %s", self.start_iter, path)

    def train(self) -> Results:
        """Train to the end, save ``model_final.pth`` and score it.

        On SIGTERM or Ctrl-C it saves a checkpoint and raises `Stopped`, a ``KeyboardInterrupt``.
        """
        with self.folder.in_use() if comm.is_main_process() else contextlib.nullcontext():
            if comm.is_main_process():
                if not self.start_iter:
                    self.folder.refuse_if_used()
                self.folder.write_config(self.cfg)
            with EventStorage(self.start_iter) as self.storage:
                self.iter = self.start_iter
                self.before_train()
                try:
                    with self._stops.held():
                        self._take_steps()
                    return self._finish()
                finally:
                    self.after_train()

    def run_step(self) -> None:
        """One step of the optimiser. One whose gradient is not finite changes nothing."""
        solver = self.cfg.ORIENT.SOLVER
        rate = self.cfg.SOLVER.BASE_LR * rate_factor(self.iter, self.max_iter, solver)
        groups = [group for optimizer in self.optimizers for group in optimizer.param_groups]
        parameters = [parameter for group in groups for parameter in group["params"]]
        for group in groups:
            group["lr"] = rate * group.get("rate_scale", 1)
        began = time.perf_counter()
        batch = next(self._batches)
        waited = time.perf_counter() - began
        self.data.unreadable.note(message for sample in batch for message in sample["unreadable"])
        # Like the windows, dropout follows from the step alone, so resuming needs no random state.
        torch.manual_seed(hash((self.cfg.SEED, self.iter, comm.get_rank())))
        for parameter in parameters:
            parameter.grad = None
        self._bad_steps.before_step()
        with hardware.memory_advice(_LESS_MEMORY):
            names, losses = self._backward(batch)
        norm = nn.utils.clip_grad_norm_(parameters, solver.CLIP_NORM, foreach=True)
        values = torch.stack([*losses, losses.sum(), norm]).tolist()
        if not math.isfinite(values[-1]):  # the gradient is shared, so all processes agree
            self._bad_steps.undo(self.iter)
            return
        self._bad_steps.in_a_row = 0
        for optimizer in self.optimizers:
            optimizer.step()
        if self.average:
            self.average.update(self.iter)
        names = [*names, "total_loss", "gradient_norm"]
        self.storage.put_scalars(**dict(zip(names, values, strict=True)), data_time=waited)
        self.storage.put_scalar("lr", rate, smoothing_hint=False)

    @classmethod
    def build_model(cls, cfg: CfgNode) -> OrientedDetector:
        """Detectron2's ``build_model``, with clear errors. It loads no checkpoint."""
        return build_detector(cfg)

    @classmethod
    def test(
        cls, cfg: CfgNode, model: OrientedDetector, names: Sequence[str] | None = None
    ) -> Results:
        """Score `model` on these data sets, or on the labelled ones of ``DATASETS.TEST``."""
        names = labelled_tests(cfg, model.classes) if names is None else names
        return {name: score_model(cfg, model, name, save=True).result for name in names}

    def _backward(self, batch: list[Sample]) -> tuple[list[str], Tensor]:
        """Add up the gradient over the parts of a batch. Returns the losses' names and values."""
        parts, means = self.cfg.ORIENT.SOLVER.ACCUMULATE, []
        for part in range(parts):
            with contextlib.ExitStack() as stack:
                if isinstance(self._stepped, DistributedDataParallel) and part < parts - 1:
                    stack.enter_context(self._stepped.no_sync())
                losses = self._stepped(batch[part::parts])
                shares = torch.stack(list(losses.values())) / parts
                shares.sum().backward()
            means.append(shares.detach())
        return list(losses), torch.stack(means).sum(0)

    def _take_steps(self) -> None:
        cfg = self.cfg
        self.model.train()
        try:
            while self.iter < self.max_iter:
                self._stops.check()
                validating = self.data.validation and _due(self.iter, cfg.TEST.EVAL_PERIOD)
                saving = (
                    _due(self.iter, cfg.SOLVER.CHECKPOINT_PERIOD) and self.iter > self.start_iter
                )
                if saving or (validating and not self._last):  # model_best.pth never stands alone
                    self._save()
                if validating:
                    self._validate(save=False)
                if self.miner.due(self.iter, self.max_iter):
                    self._mine()
                self.before_step()
                self.run_step()
                self.after_step()
                self.iter += 1
        except Stopped:
            if self.iter > self.start_iter:
                self._save()
            comm.synchronize()
            logger.warning("Stopped after step %d: go on with --resume", self.iter)
            raise
        finally:
            self._batches.close()
        if self.iter > self.start_iter:
            self._save("final")
        self._stops.check()

    def _mine(self) -> None:
        self._batches.close()  # loader processes hold a copy of the sampler
        self._share_statistics()
        with self._stops.obeyed():
            self.miner.mine(self.iter, self.max_iter)
        self._batches = self.windows.starting_at(self.iter)

    def _finish(self) -> Results:
        results = self._validate(save=True) if self.data.validation else {}
        if results:
            self._save("final")  # again, with its best threshold
        else:
            self._share_statistics()
        tests = self.test(self.cfg, self.predicting_model, self.data.tests)
        self._log(tests)
        log_problems(self.data.leaks)  # again, beside the scores that they flatter
        return results | tests

    def _share_statistics(self) -> None:
        """Each process has its own BatchNorm statistics. All score with those that are saved."""
        if comm.get_world_size() > 1:
            for buffer in self.predicting_model.buffers():
                dist.broadcast(buffer, 0)

    def _validate(self, save: bool) -> Results:
        """Score on validation, and keep the weights if they are the best so far."""
        name = self.data.validation or ""
        self._share_statistics()
        with self._stops.obeyed():
            result, self._threshold = score_model(self.cfg, self.predicting_model, name, save)
        self._log({name: result})
        if result and (value := result["bbox"][_CHOSEN_BY]) > self.best:
            self.best = value
            self._write(self.folder.checkpoint("best"), score=value)
        return {name: result}

    def _log(self, results: Results) -> None:
        if self.reporter:
            self.storage.iter = self.iter  # the writers skip a step that they have written
            for name, result in results.items():
                scalars = {f"{name}/{key}": value for key, value in result["bbox"].items()}
                self.storage.put_scalars(**scalars, smoothing_hint=False)
            self.reporter.write()

    def _save(self, name: str = "") -> None:
        self._last = path = self.folder.checkpoint(name or f"{self.iter - 1:07d}")
        if not comm.is_main_process():
            return
        state = {
            "model": self.model.state_dict() if self.average else None,
            "optimizers": [optimizer.state_dict() for optimizer in self.optimizers],
            "best": self.best,
            "seconds": self.clock.elapsed,
            "max_iter": self.max_iter,
            "data": self.data.fingerprint,
            "mining": self.miner.state_dict(),
        }
        self._write(path, trainer=state)
        self.folder.mark_last(path, self.cfg.ORIENT.SOLVER.KEEP_CHECKPOINTS)
        self.folder.write_config(self.cfg)

    def _write(self, path: Path, **extra: Any) -> None:
        self.cfg.SOLVER.MAX_ITER = self.max_iter
        progress = {"iteration": self.iter - 1, "score_threshold": self._threshold}
        checkpoint.write(path, self.cfg, self.predicting_model.state_dict(), **progress, **extra)
        logger.debug("Saved %s", path)


def _due(step: int, period: int) -> bool:
    return min(step, period) > 0 and step % period == 0
