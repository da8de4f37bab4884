"""Rotated object detection for Detectron2. Importing this registers its models, keys and data."""

import gc as _gc
import time as _time

IMPORTED_AT = _time.monotonic()  # before the slow imports, so that --minutes counts them

_collecting = _gc.isenabled()
_gc.disable()  # those imports make a million objects and no garbage

try:
    from detectron2.config import defaults as _defaults
    from detectron2.utils.file_io import PathManager as _PathManager
except ModuleNotFoundError as error:
    if _collecting:
        _gc.enable()
    if error.name != "detectron2":
        raise
    raise ModuleNotFoundError(
        "d2_orient needs Detectron2, which is not on PyPI. Run `make env` in a checkout, or "
        "`conda install -c conda-forge detectron2`. For pip and CUDA builds, see "
        "https://detectron2.readthedocs.io/en/latest/tutorials/install.html",
        name=error.name,
    ) from None

from . import geometry
from .config import add_config, load_config
from .data import RotatedDatasetMapper, register_dataset
from .data.catalog import register_built_in
from .engine import Trainer, training_config
from .errors import ConfigError, DataError, OrientError, WeightsError
from .evaluation import RotatedDetectionEvaluator
from .modeling import HEAD_REGISTRY, LOSS_REGISTRY, MATCHER_REGISTRY
from .outputs import Prediction
from .workflows.predict import predict
from .workflows.predictor import Predictor

__all__ = [
    "HEAD_REGISTRY",
    "LOSS_REGISTRY",
    "MATCHER_REGISTRY",
    "ConfigError",
    "DataError",
    "OrientError",
    "Prediction",
    "Predictor",
    "RotatedDatasetMapper",
    "RotatedDetectionEvaluator",
    "Trainer",
    "WeightsError",
    "add_config",
    "geometry",
    "load_config",
    "predict",
    "register_dataset",
    "training_config",
]

add_config(_defaults._C)  # what get_cfg() copies
register_built_in()
_PathManager.set_logging(False)  # iopath's telemetry prints a traceback on first use
if _collecting:
    _gc.enable()
