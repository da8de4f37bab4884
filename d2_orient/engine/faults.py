"""What a long run puts up with: bad images, bad numbers and being told to stop."""

import logging
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import FrameType

import torch
from detectron2.utils import comm
from torch import nn

from ..errors import DataError, OrientError, Stopped

logger = logging.getLogger(__name__)

_BAD_STEPS_IN_A_ROW = 10


class UnreadableImages:
    """Names each skipped training image once, and refuses more than a `share` of them."""

    def __init__(self, images: int, share: float) -> None:
        self.images = images
        self.allowed = max(int(share * images), share > 0 and images > 1)
        self._seen: set[str] = set()

    def note(self, messages: Iterable[str]) -> None:
        """Take in the errors of some images."""
        for message in messages:
            if message not in self._seen:
                self._seen.add(message)
                if len(self._seen) > self.allowed:
                    raise DataError(
                        f"{message}\nThat makes {len(self._seen)} of {self.images} training "
                        "images, more than ORIENT.DATA.UNREADABLE lets a run skip"
                    )
                logger.warning("Skipped in training: %s", message)


class BadSteps:
    """Undoes what a step that is not finite did to BatchNorm, and stops a run of such steps."""

    def __init__(self, model: nn.Module) -> None:
        norms = (m for m in model.modules() if getattr(m, "track_running_stats", False))
        self._live = [buffer for m in norms for buffer in m.buffers()]
        self._saved = [torch.empty_like(buffer) for buffer in self._live]
        self.in_a_row = 0

    def before_step(self) -> None:
        """Remember the statistics."""
        if self._live:
            torch._foreach_copy_(self._saved, self._live)

    def undo(self, step: int, expected: bool = False) -> None:
        """Put them back. An `expected` fault does not count."""
        if self._live:
            torch._foreach_copy_(self._live, self._saved)
        if expected:
            return
        self.in_a_row += 1
        if self.in_a_row == _BAD_STEPS_IN_A_ROW:
            raise OrientError(
                f"training diverged: {self.in_a_row} steps in a row, up to step {step + 1}, were "
                "not finite. Lower SOLVER.BASE_LR, raise ORIENT.SOLVER.WARMUP or set "
                "ORIENT.PRECISION float32; --resume goes on from the last checkpoint"
            )
        logger.warning("Step %d is not finite, and is skipped", step + 1)


class StopRequests:
    """Holds back SIGTERM and Ctrl-C until the step is done. A second Ctrl-C does not wait."""

    def __init__(self) -> None:
        self._received = 0
        self._at_once = False

    def _handle(self, number: int, _frame: FrameType | None) -> None:
        impatient = number == self._received == signal.SIGINT
        self._received = number
        if self._at_once:
            self._at_once = False
            raise Stopped(number)
        if impatient and comm.get_world_size() == 1:
            raise KeyboardInterrupt

    @contextmanager
    def held(self) -> Iterator[None]:
        """The block in which signals are only noted."""
        in_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if in_main else ()
        earlier = {number: signal.signal(number, self._handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)

    @contextmanager
    def obeyed(self) -> Iterator[None]:
        """A block within that, which changes nothing and may be cut short."""
        self._at_once = comm.get_world_size() == 1  # several must leave a gather together
        try:
            yield
        finally:
            self._at_once = False

    def check(self) -> None:
        """Raise `Stopped` in every process if any has had a signal."""
        if number := max(comm.all_gather(self._received)):
            raise Stopped(number)
