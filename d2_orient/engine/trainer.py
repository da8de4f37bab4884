"""The training loop."""

import contextlib
import logging
import math
import statistics
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from detectron2.config import CfgNode
from detectron2.engine import HookBase, TrainerBase
from detectron2.engine import hooks as stock_hooks
from detectron2.evaluation.testing import flatten_results_dict
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng
from detectron2.utils.events import EventStorage
from torch import nn

from .. import checkpoint
from ..config import run_settings, with_values
from ..data.catalog import scenes_of
from ..data.loaders import TrainingWindows
from ..data.mapper import Sample
from ..data.rasters import Bands, DecodedImages
from ..data.summary import log_problems
from ..errors import ConfigError, DataError, OrientError, Stopped
from ..evaluation import RotatedDetectionEvaluator
from ..evaluation.analysis import Thresholds
from ..modeling import OrientedDetector
from ..system import hardware
from ..system.logs import logging_to
from .builders import Builders
from .checkpointer import RunCheckpointer
from .faults import StopRequests
from .hooks import Clock, Reporter, Saver, Validator
from .mining import FalseAlarmMiner
from .run_folder import RunFolder
from .schedule import RateSchedule, advance
from .scoring import Results, cost_in_steps, thresholds_on
from .solver import WeightAverage
from .starting import load_first_weights, plan_run
from .stepping import Stepper

logger = logging.getLogger(__name__)

_CHOSEN_BY = "AP50_voc12"
_SCENES_FOR_THRESHOLDS = 16  # of those trained on, where there is no validation


class Trainer(Builders, TrainerBase):
    """Trains the model of a config: ``Trainer(cfg).train()``.

    It extends as ``DefaultTrainer`` does, through its ``build_*`` methods and ``register_hooks``.
    `cfg` is left as it is; ``self.cfg`` is the completed copy that goes into ``config.yaml``.
    """

    def __init__(self, cfg: CfgNode, started: float | None = None) -> None:
        """`started` is the ``time.monotonic`` from which ``ORIENT.SOLVER.MINUTES`` counts."""
        super().__init__()
        started = time.monotonic() if started is None else started
        self.folder = RunFolder(cfg.OUTPUT_DIR)
        with logging_to():
            self._last = self.folder.last_checkpoint()  # if there is one, it is resumed or refused
        with logging_to(None if self._last else self.folder.path):
            self.cfg, self.data = plan_run(cfg, self._last)
            self._build_parts()
        self.max_iter, self.steps_done = self.cfg.SOLVER.MAX_ITER, 0
        self.best = -math.inf  # the AP50 on validation
        self.thresholds: Thresholds | None = None  # the scores with the best F1 there
        self.checkpointer = RunCheckpointer(self)
        self.stops = StopRequests()
        self._batches: Iterator[list[Sample]] | None = None
        scored = (scene for name in self.data.scored for scene in scenes_of(name))
        closing = sum(cost_in_steps(self.cfg, scored))
        self.clock = Clock(started, self.cfg.ORIENT.SOLVER.MINUTES, closing)
        self.register_hooks(self.build_hooks())

    def _build_parts(self) -> None:
        cfg = self.cfg
        seed_all_rng(cfg.SEED)
        torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK
        hardware.keep_freed_memory()
        weights = str(self._last or cfg.MODEL.WEIGHTS)
        self.model = self.build_model(with_values(cfg, {"MODEL.WEIGHTS": weights}))
        load_first_weights(self.model, "" if self._last else weights)
        self.stepper = Stepper(cfg, self.model)
        self.optimizer = self.build_optimizer(cfg, self.model)
        self.scheduler = self.build_lr_scheduler(cfg, self.optimizer)
        share = cfg.ORIENT.SOLVER.AVERAGE
        self.average = WeightAverage(self.model, share) if share else None
        self.data_loader = self.build_train_loader(self._config_for(TRAIN=self.data.training_sets))
        if isinstance(self.data_loader, TrainingWindows):
            images = DecodedImages(self.folder.decoded_images, Bands.from_config(cfg))
            self.data_loader.mapper.images = images

    def build_hooks(self) -> list[HookBase]:
        """The hooks that every run has, in the order in which they are called."""
        cfg, loader, hooks = self.cfg, self.data_loader, list[HookBase]()
        if isinstance(loader, TrainingWindows) and isinstance(self.model, OrientedDetector):
            hooks.append(miner := FalseAlarmMiner(cfg, loader.mapper.sampler))
            self.clock.mining_steps = miner.steps_to_come
        hooks += self.clock, Saver(cfg.SOLVER.CHECKPOINT_PERIOD), Validator(cfg.TEST.EVAL_PERIOD)
        if comm.is_main_process():
            hooks.append(Reporter(self.folder.path, self.clock))
        return hooks

    @property
    def predicting_model(self) -> nn.Module:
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
        if stored["trainer"].get("data", self.data.fingerprint) != self.data.fingerprint:
            raise DataError(
                f"cannot resume: {path} was trained on other images or labels. To fine-tune it on "
                "these, make it MODEL.WEIGHTS and choose a new OUTPUT_DIR"
            )
        for model in self.model, self.predicting_model:
            model.load_state_dict(stored["model"])
        self.load_state_dict({"iteration": stored["iteration"]} | stored["trainer"])
        for key, part in self.checkpointer.checkpointables.items():
            if key in stored:
                part.load_state_dict(stored[key])
        if overall := stored.get("score_threshold"):
            self.thresholds = Thresholds(overall, stored.get("class_thresholds", []))
        with logging_to(self.folder.path):
            logger.info("Resuming after step %d, from %s", self.start_iter, path)

    def state_dict(self) -> dict[str, Any]:
        """What resuming needs, besides the weights that predict."""
        return super().state_dict() | {
            "iteration": self.steps_done - 1,
            "model": dict(self.model.state_dict()) if self.average else None,
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.stepper.scaler.state_dict(),
            "settings": run_settings(self.cfg),
            "best": self.best,
            "seconds": self.clock.elapsed,
            "max_iter": self.max_iter,
            "data": self.data.fingerprint,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The reverse of `state_dict`, for a new trainer. The rates follow today's config."""
        self.start_iter = self.steps_done = state["iteration"] + 1
        self.best = max(state["best"], self.folder.best_score())
        self.clock.started -= state["seconds"]
        if self.clock.minutes:
            longer = self.clock.minutes > state["settings"]["ORIENT.SOLVER.MINUTES"]
            self.max_iter = max(state["max_iter"], self.start_iter + longer)
        if state["model"]:
            self.model.load_state_dict(state["model"])
        self._tell_schedule_the_length()
        advance(self.scheduler, self.start_iter)
        groups = self.optimizer.param_groups
        rates = [
            {key: group[key] for key in group.keys() & {"lr", "initial_lr"}} for group in groups
        ]
        try:
            self.optimizer.load_state_dict(state["optimizer"])
        except ValueError as error:
            raise ConfigError(f"cannot resume with other optimiser settings: {error}") from error
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group.update(rate)
        if state.get("scaler"):
            self.stepper.scaler.load_state_dict(state["scaler"])
        super().load_state_dict(state)

    def train(self) -> Results:
        """Train to the end, save ``model_final.pth`` and score it.

        On SIGTERM or Ctrl-C it saves a checkpoint and raises `Stopped`, a ``KeyboardInterrupt``.
        """
        with self.folder.in_use() if comm.is_main_process() else contextlib.nullcontext():
            if comm.is_main_process():
                if not self.start_iter:
                    self.folder.refuse_if_used()
                self.folder.write_config(self.cfg)
            with logging_to(self.folder.path), EventStorage(self.start_iter) as self.storage:
                self.iter = self.start_iter
                self.before_train()
                try:
                    with self.stops.held():
                        self._take_steps()
                    return self._finish()
                finally:
                    self.after_train()

    def run_step(self) -> None:
        """One step of the optimiser. One whose gradient is not finite changes nothing."""
        began = time.perf_counter()
        batch = self._next_batch()
        waited = time.perf_counter() - began
        self.data.unreadable.note(text for sample in batch for text in sample.get("unreadable", ()))
        # Like the windows, dropout follows from the step alone, so resuming needs no random state.
        torch.manual_seed(hash((self.cfg.SEED, self.iter, comm.get_rank())))
        if scalars := self.stepper.step(self.optimizer, batch, self.iter):
            self.storage.put_scalars(**scalars, data_time=waited)
            if self.average:
                self.average.update(self.iter)

    def save(self, name: str = "") -> None:
        """Save ``model_<name>.pth`` to resume from, by default under the last step's number."""
        self._last = self.folder.checkpoint(name or f"{self.steps_done - 1:07d}")
        self.checkpointer.save(self._last.stem)

    def validate(self, final: bool = False) -> Results:
        """Score on validation, and keep the weights if they are the best so far."""
        if not self._last:  # model_best.pth never stands alone
            self.save()
        results, thresholds = self._score(self.data.validation, final)
        self.thresholds = Thresholds.mean(thresholds) if thresholds else None
        scores = [result.get("bbox", {}).get(_CHOSEN_BY, math.nan) for result in results.values()]
        scores = [score for score in scores if not math.isnan(score)]
        if scores and (score := statistics.mean(scores)) > self.best:
            self.best = score
            if not self._has_hook(stock_hooks.BestCheckpointer):
                self.checkpointer.save("model_best", score=score)
        return results

    @contextlib.contextmanager
    def predicting(self) -> Iterator[nn.Module]:
        """A pause in training, which a signal may cut short, with the model to predict with."""
        self.stops.check()
        if comm.get_world_size() > 1:  # all score with the BatchNorm statistics that are saved
            for buffer in self.predicting_model.buffers():
                dist.broadcast(buffer, 0)
        with self.stops.obeyed():
            yield self.predicting_model

    def restart_loader(self) -> None:
        """End the loader's processes. The next step starts new ones."""
        if isinstance(self._batches, Generator):
            self._batches.close()
        self._batches = None

    def _next_batch(self) -> list[Sample]:
        if self._batches is None:
            if isinstance(self.data_loader, TrainingWindows):
                self.data_loader.start = self.iter
            else:  # another loader's mapper draws on the global generators
                seed_all_rng(hash((self.cfg.SEED, self.iter, comm.get_rank())) % 2**31)
            self._batches = _endless(self.data_loader)
        return next(self._batches)

    def _take_steps(self) -> None:
        self.model.train()
        try:
            while self.iter < self.max_iter:
                self.stops.check()
                self.before_step()
                self.run_step()
                self.steps_done = self.iter + 1
                self._tell_schedule_the_length()
                if not self._has_hook(stock_hooks.LRScheduler):
                    rate = max(group["lr"] for group in self.optimizer.param_groups)
                    self.storage.put_scalar("lr", rate, smoothing_hint=False)
                    self.scheduler.step()
                self.after_step()
                self.iter += 1
        except Stopped:
            if self.steps_done > self.start_iter:
                self.save()
            comm.synchronize()
            logger.warning("Stopped after step %d: go on with --resume", self.steps_done)
            raise
        finally:
            self.restart_loader()
        if self.iter > self.start_iter:
            self.save("final")
        self.stops.check()

    def _tell_schedule_the_length(self) -> None:
        if isinstance(self.scheduler, RateSchedule):
            self.scheduler.max_iter = self.max_iter

    def _finish(self) -> Results:
        results = self.validate(final=True) if self.data.validation else {}
        if not results and isinstance(model := self.predicting_model, OrientedDetector):
            some = self.data.train[:: 1 + (len(self.data.train) - 1) // _SCENES_FOR_THRESHOLDS]
            with self.predicting():
                self.thresholds = thresholds_on(self.cfg, model, some)
        self.save("final")  # again, with its thresholds
        tests, _ = self._score(self.data.tests, final=True)
        log_problems(self.data.leaks)  # again, beside the scores that they flatter
        return results | tests

    def _score(self, names: Sequence[str], final: bool) -> tuple[Results, list[Thresholds]]:
        """Each set's result, and the best thresholds. Only `final` scores are written to files."""
        results, thresholds = {}, []
        with self.predicting() as model:
            for name in names:
                cfg = self._config_for(TEST=[name])
                evaluator = self.build_evaluator(cfg, name)
                if isinstance(evaluator, RotatedDetectionEvaluator) and not final:
                    evaluator.output_dir = None
                results[name] = self.test(cfg, model, [evaluator])
                thresholds.append(getattr(evaluator, "thresholds", None))
        self._log(results)
        return results, [threshold for threshold in thresholds if threshold is not None]

    def _log(self, results: Results) -> None:
        """The first set's scores also get the names that ``DefaultTrainer`` would give them."""
        step, self.storage.iter = self.storage.iter, self.steps_done  # writers skip a written one
        for name, result in results.items():
            scalars = flatten_results_dict(result)
            named = {f"{name}/{key.removeprefix('bbox/')}": v for key, v in scalars.items()}
            named |= scalars if name == self.data.scored[0] else {}
            self.storage.put_scalars(**named, smoothing_hint=False)
        self.storage.iter = step

    def _config_for(self, **sets: Sequence[str]) -> CfgNode:
        """The config with other ``DATASETS``. It is complete, so it needs no ``MODEL.WEIGHTS``."""
        names = {f"DATASETS.{key}": tuple(value) for key, value in sets.items()}
        return with_values(self.cfg, names | {"MODEL.WEIGHTS": ""})

    def _has_hook(self, kind: type) -> bool:
        return any(isinstance(hook, kind) for hook in self._hooks)


def _endless(loader: Iterable[list[Sample]]) -> Generator[list[Sample]]:
    while True:
        empty = True
        for batch in loader:
            empty = False
            yield batch
        if empty:
            raise DataError("the training loader gives no batch")
