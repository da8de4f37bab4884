"""The files of a run in ``OUTPUT_DIR``."""

import logging
import math
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml
from detectron2.config import CfgNode
from filelock import FileLock, Timeout

from .. import checkpoint
from ..errors import OrientError, WeightsError
from ..evaluation.evaluator import RESULT_FILES
from ..files import BLANK_SEAL, may_replace, prepare, remove_leftovers, replacing, write_output

logger = logging.getLogger(__name__)

_METRICS_LINE = re.compile(rb'\{.*"iteration": \d+.*\}')


class RunFolder:
    """Knows the folder's layout, and keeps two runs from sharing it."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.decoded_images = self.path / ".decoded"
        self._pointer = self.path / "last_checkpoint"
        self._config = self.path / "config.yaml"
        self._config_kept = False
        self._lock = FileLock(self.path / ".lock")

    def checkpoint(self, name: str) -> Path:
        """Where the checkpoint ``model_<name>.pth`` goes."""
        return self.path / f"model_{name}.pth"

    def resumes_from(self, path: Path) -> bool:
        """Whether a checkpoint of this name is one that a run may be resumed from."""
        return re.fullmatch(r"model_(final|\d+)", path.stem) is not None

    def _periodic(self) -> list[Path]:
        numbered = (p for p in self.path.glob("model_*.pth") if p.stem[6:].isdecimal())
        return sorted(numbered, key=lambda path: int(path.stem[6:]))

    def _resumable(self) -> list[Path]:
        """Newest first. A finished run may have been resumed for longer."""
        steps: dict[Path, float] = {path: int(path.stem[6:]) for path in self._periodic()}
        if (final := self.checkpoint("final")).is_file():
            try:
                steps[final] = checkpoint.read(final, lazily=True).get("iteration", math.inf) + 0.5
            except WeightsError:
                steps[final] = math.inf
        return sorted(steps, key=steps.__getitem__, reverse=True)

    def last_checkpoint(self) -> Path | None:
        """The newest sound checkpoint to resume from, if there is any checkpoint."""
        faults = []
        for path in self._resumable():
            try:
                if "trainer" not in checkpoint.read(path):
                    raise WeightsError(f"{path} holds no training state")
            except WeightsError as error:
                faults.append(str(error))
                continue
            if faults:
                logger.warning("%s. Falling back to %s", ". ".join(faults), path.name)
            return path
        if faults:
            raise WeightsError(f"{'. '.join(faults)}. There is no earlier one to resume from")
        return None

    def best_score(self) -> float:
        """That of ``model_best.pth``, which may be newer than the last checkpoint."""
        try:
            return checkpoint.read(self.checkpoint("best"), lazily=True).get("score", -math.inf)
        except WeightsError:
            return -math.inf

    def mark_last(self, path: Path, keep: int) -> None:
        """Name `path` in ``last_checkpoint``, and prune all but `keep` periodic ones."""
        with replacing(self._pointer) as stream:
            stream.write(path.name.encode())
        periodic = self._periodic()
        # Any with a higher number are damaged ones that this run fell back from.
        earlier = periodic[: periodic.index(path) + 1] if path in periodic else periodic
        for old in earlier[:-keep]:
            old.unlink()

    def refuse_if_used(self) -> None:
        """A new run must not overwrite another's checkpoints, nor files of the user's."""
        if found := sorted(self.path.glob("model_*.pth")):
            resume = "continue it with --resume, or " if self._resumable() else ""
            raise OrientError(
                f"{self.path} holds another run's checkpoints, such as {found[-1].name}: "
                f"{resume}choose a new folder with OUTPUT_DIR"
            )
        prepare(self._config)
        metrics = self.path / "metrics.json"  # a run adds lines to it, so it can have no checksum
        if metrics.is_file():
            with metrics.open("rb") as stream:
                if not _METRICS_LINE.match(stream.readline()):
                    prepare(metrics)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Hold the folder, and clear away what a killed run left.

        Decoded images stay until a run has finished, so that a resumed one has them.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise OrientError(
                f"another run is training in {self.path}: choose a new folder with OUTPUT_DIR"
            ) from None
        try:
            remove_leftovers(self.path)
            # Now, and not when the training is over.
            prepare(*(f for name in RESULT_FILES for f in self.path.glob(f"inference/*/{name}")))
            remove_leftovers(self.decoded_images)
            yield
            shutil.rmtree(self.decoded_images, ignore_errors=True)
        finally:
            if not self._resumable():
                shutil.rmtree(self.decoded_images, ignore_errors=True)
            self._lock.release()

    def write_config(self, cfg: CfgNode) -> None:
        """Write ``config.yaml``, leaving the device to whichever machine reads it.

        One that was edited since the run began stays as it is, and the run goes on.
        """
        if may_replace(self._config):
            contents = yaml.safe_load(cfg.dump())
            del contents["MODEL"]["DEVICE"]
            write_output(self._config, f"# {BLANK_SEAL}\n{yaml.safe_dump(contents)}".encode())
        elif not self._config_kept:
            self._config_kept = True
            logger.warning(
                "%s was edited, so it stays. Checkpoints describe the model", self._config
            )
