"""What happens between training steps: timing, saving, validation, progress and logs."""

import logging
import math
import statistics
import time
from collections import deque
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

from detectron2.engine import HookBase, TrainerBase
from detectron2.utils import comm
from detectron2.utils.events import JSONWriter, TensorboardXWriter
from rich.progress import BarColumn, Progress, TextColumn

logger = logging.getLogger(__name__)

_PLAN_PERIOD = 10  # steps
_WRITE_PERIOD = 20  # steps
_ESTIMATE_STEP = 100  # by which the pace has settled
_LINE_PERIOD = 30  # seconds between progress lines in the log
_CLOSING_SECONDS = 3.0  # for the last checkpoint, the pictures and leaving


class Clock(HookBase):
    """Measures the pace and, given `minutes`, keeps moving ``max_iter`` to end the run on time."""

    def __init__(
        self,
        started: float,
        minutes: float,
        closing_steps: float,
        mining_steps: Callable[[int], float] = lambda _: 0,
    ) -> None:
        """`started` is by ``time.monotonic``; the final scoring is worth `closing_steps` steps.

        `mining_steps` says the same of the mining that is still to come in a run of some length.
        """
        self.mining_steps = mining_steps
        self.started = started
        self.minutes = minutes
        self.closing_steps = closing_steps
        self._durations: deque[float] = deque(maxlen=200)
        self._step_began = started

    @property
    def elapsed(self) -> float:
        """Seconds since the run began, counting earlier sittings."""
        return time.monotonic() - self.started

    @property
    def pace(self) -> float:
        """Seconds a step. The median leaves out warming up, saving and validation."""
        return statistics.median(self._durations)

    @property
    def extra_steps(self) -> float:
        """What is still to be done besides training, in steps that take as long."""
        return self.closing_steps + self.mining_steps(self.trainer.max_iter)

    def before_step(self) -> None:
        """Start the step's timer."""
        self._step_began = time.monotonic()

    def after_step(self) -> None:
        """Record the step's time, and plan the rest."""
        self._durations.append(time.monotonic() - self._step_began)
        self.trainer.storage.put_scalar("time", self._durations[-1])
        done, settled = self.trainer.iter + 1, len(self._durations) > _PLAN_PERIOD
        near_end = self.trainer.max_iter - done < _PLAN_PERIOD
        if self.minutes and (done % _PLAN_PERIOD == 0 or near_end or not settled):
            seconds = 60 * self.minutes - self.elapsed - _CLOSING_SECONDS
            steps = int(seconds / self.pace - self.closing_steps)
            if len(self._durations) < _ESTIMATE_STEP:  # slow first steps overprice the scoring
                steps = max(steps, int((seconds - 30 * self.minutes) / self.pace))
            steps -= int(self.mining_steps(done + max(0, steps)))
            if not settled and seconds > self.pace:  # the first steps may be far slower
                steps = max(steps, self.trainer.max_iter - done, 1)
            if len(self._durations) == _PLAN_PERIOD + 1 and steps < self.closing_steps:
                logger.warning("The final scoring will take most of the time that is left")
            self.trainer.max_iter = done + comm.all_gather(max(0, steps))[0]


class Saver(HookBase):
    """Saves a numbered checkpoint every `period` steps."""

    def __init__(self, period: int) -> None:
        self.period = period

    def after_step(self) -> None:
        """Save, if it is due."""
        if _is_due(self.trainer, self.period):
            self.trainer.save()


class Validator(HookBase):
    """Scores on validation every `period` steps."""

    def __init__(self, period: int) -> None:
        self.period = period

    def after_step(self) -> None:
        """Score, if it is due."""
        if self.trainer.data.validation and _is_due(self.trainer, self.period):
            self.trainer.validate()


def _is_due(trainer: TrainerBase, period: int) -> bool:
    """The trainer itself saves and scores after the last step."""
    done = trainer.iter + 1
    return period > 0 and done % period == 0 and done < trainer.max_iter


class Reporter(HookBase):
    """Shows progress with the time left, and writes ``metrics.json`` and TensorBoard's events."""

    def __init__(self, folder: Path, clock: Clock) -> None:
        self.folder = folder
        self.clock = clock
        self._last_line = self._last_draw = 0.0

    def before_train(self) -> None:
        """Open the files, and on a terminal the bar."""
        self._writers = [
            JSONWriter(str(self.folder / "metrics.json")),
            TensorboardXWriter(str(self.folder)),
        ]
        self._bar = Progress(
            BarColumn(20), TextColumn("{task.description}"), auto_refresh=False, transient=True
        )
        self._bar.disable = not self._bar.console.is_terminal
        self._task = self._bar.add_task("")
        self._bar.start()

    def after_step(self) -> None:
        """Write whatever is due."""
        done, total, now = self.trainer.iter + 1, self.trainer.max_iter, self.clock.elapsed
        if done % _WRITE_PERIOD == 0 or done == total or self._just_scored:
            self.write()
        if done - self.trainer.start_iter == _ESTIMATE_STEP and done < total:
            minutes = math.ceil((now + self._seconds_left(done, total)) / 60)
            logger.info("The run will take about %d min for its %d steps", minutes, total)
        first = done - self.trainer.start_iter == _WRITE_PERIOD
        if first or now - self._last_line > _LINE_PERIOD or done == total:
            self._last_line = now
            logger.info(self._status(done, total))
        if done == total:
            self._bar.stop()
        elif now - self._last_draw > 0.5 and not self._bar.disable:
            self._last_draw = now
            status = self._status(done, total)
            self._bar.update(
                self._task, completed=done, total=total, description=status, refresh=True
            )

    def write(self) -> None:
        """Write the latest values to both files."""
        for writer in self._writers:
            writer.write()

    def after_train(self) -> None:
        """Write the final scores, and close all."""
        if self._just_scored:
            self.write()
        self._bar.stop()
        for writer in self._writers:
            writer.close()

    @property
    def _just_scored(self) -> bool:
        """Scores are stored under the number of steps done, and a step's losses under one less."""
        steps = (step for _, step in self.trainer.storage.latest().values())
        return self.trainer.steps_done in steps

    def _seconds_left(self, done: int, total: int) -> float:
        return (total - done + self.clock.extra_steps) * self.clock.pace

    def _status(self, done: int, total: int) -> str:
        pace, history = self.clock.pace, self.trainer.storage.histories().get("total_loss")
        loss = history.median(_WRITE_PERIOD) if history else math.nan
        left = timedelta(seconds=round(self._seconds_left(done, total)))
        return f"step {done}/{total}  loss {loss:.3f}  {1000 * pace:.0f} ms/step  {left} left"
