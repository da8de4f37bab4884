"""Saving a trainer's model, with what resuming needs."""

import logging
import weakref
from typing import TYPE_CHECKING, Any

from detectron2.checkpoint import DetectionCheckpointer

from .. import checkpoint
from ..config import describe, with_values

if TYPE_CHECKING:
    from .trainer import Trainer

logger = logging.getLogger(__name__)


class RunCheckpointer(DetectionCheckpointer):
    """Detectron2's checkpointer, writing atomically and in our format.

    Only ``model_final`` and numbered checkpoints can be resumed, so no other becomes the last.
    """

    def __init__(self, trainer: "Trainer") -> None:
        super().__init__(trainer.predicting_model, str(trainer.folder.path))
        self._trainer: Any = weakref.proxy(trainer)

    def save(self, name: str, **entries: Any) -> None:
        """Write ``<name>.pth`` in the main process. `entries` must be plain values or tensors."""
        if not self.save_to_disk:
            return
        trainer, folder = self._trainer, self._trainer.folder
        path = folder.path / f"{name}.pth"
        trainer.cfg = cfg = with_values(trainer.cfg, {"SOLVER.MAX_ITER": trainer.max_iter})
        entries |= {key: part.state_dict() for key, part in self.checkpointables.items()}
        entries["iteration"] = trainer.steps_done - 1
        entries["score_threshold"], entries["class_thresholds"] = trainer.thresholds or (None, [])
        if resumable := folder.resumes_from(path):
            entries["trainer"] = trainer.state_dict()
        checkpoint.write(path, self.model.state_dict(), **describe(cfg), **entries)
        logger.debug("Saved %s", path)
        if resumable:
            folder.mark_last(path, cfg.ORIENT.SOLVER.KEEP_CHECKPOINTS)
            folder.write_config(cfg)

    def _load_file(self, filename: str) -> checkpoint.Checkpoint:
        return checkpoint.read(filename)
