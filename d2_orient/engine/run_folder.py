"""The files of a run in ``OUTPUT_DIR``."""

from pathlib import Path

import yaml
from detectron2.config import CfgNode
from filelock import FileLock, Timeout

from ..errors import OrientError
from ..files import replacing


class RunFolder:
    """Knows the folder's layout, and keeps two runs from sharing it."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.decoded_images = self.path / ".decoded"
        self._pointer = self.path / "last_checkpoint"
        self._lock = FileLock(self.path / ".lock")

    def checkpoint(self, name: str) -> Path:
        """Where the checkpoint ``model_<name>.pth`` goes."""
        return self.path / f"model_{name}.pth"

    def last_checkpoint(self) -> Path | None:
        """The checkpoint to resume from, if there is one."""
        if not self._pointer.is_file():
            return None
        path = self.path / self._pointer.read_text().strip()
        return path if path.is_file() else None

    def mark_last(self, checkpoint: Path) -> None:
        """Make `checkpoint` the one to resume from."""
        with replacing(self._pointer) as stream:
            stream.write(checkpoint.name.encode())

    def refuse_if_used(self) -> None:
        """A new run must not overwrite another's checkpoints."""
        if found := sorted(self.path.glob("model_*.pth")):
            resume = "continue it with --resume, or " if self.last_checkpoint() else ""
            raise OrientError(
                f"{self.path} holds another run's checkpoints, such as {found[-1].name}: "
                f"{resume}choose a new folder with OUTPUT_DIR"
            )

    def lock(self) -> None:
        """Hold the folder until `unlock`, or until the process ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise OrientError(
                f"another run is training in {self.path}: choose a new folder with OUTPUT_DIR"
            ) from None

    def unlock(self) -> None:
        """Let go of the folder."""
        self._lock.release()

    def write_config(self, cfg: CfgNode) -> None:
        """Write ``config.yaml``, leaving the device to whichever machine reads it."""
        contents = yaml.safe_load(cfg.dump())
        del contents["MODEL"]["DEVICE"]
        with replacing(self.path / "config.yaml") as stream:
            stream.write(yaml.safe_dump(contents).encode())
