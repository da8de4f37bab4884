"""The training loop and what hangs on it."""

from .starting import training_config
from .trainer import Trainer

__all__ = ["Trainer", "training_config"]
