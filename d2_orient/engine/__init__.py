"""The training loop and what hangs on it."""

from .trainer import Trainer

__all__ = ["Trainer"]
