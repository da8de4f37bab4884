"""Models for prediction: checkpoints, ONNX exports and the runtimes that run those."""

from .models import LoadedModel, load_export, load_model
from .runtimes import RUNTIMES

__all__ = ["RUNTIMES", "LoadedModel", "load_export", "load_model"]
