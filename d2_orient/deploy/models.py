"""Opening a checkpoint or an export for prediction."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from detectron2.config import CfgNode

from .. import checkpoint
from ..config import misfit_of, parse_overrides, recipe_of, resolve, user_config
from ..config.loading import Config
from ..errors import ConfigError, WeightsError
from ..modeling import OrientedDetector, build_detector
from ..modeling.weights import load_trained
from .exported import exported_detector, read_export
from .runtimes import RUNTIMES


class LoadedModel(NamedTuple):
    """A detector that is ready to predict."""

    cfg: CfgNode
    detector: OrientedDetector

    @property
    def threshold(self) -> float:
        """Detectron2's ``SCORE_THRESH_TEST`` if it is set, or the best score on validation."""
        return self.detector.search.least_score or self.cfg.ORIENT.TEST.BEST_THRESHOLD

    @property
    def class_thresholds(self) -> list[float]:
        """The best score for each class that has its own, and 0 for the others. It may be empty."""
        own = list(self.cfg.ORIENT.TEST.CLASS_THRESHOLDS)
        if len(own) not in (0, len(self.detector.classes)):
            raise ConfigError("ORIENT.TEST.CLASS_THRESHOLDS needs a value for each class")
        return [] if self.detector.search.least_score else own


def load_model(
    path: str | Path,
    opts: Sequence[Any] = (),
    runtime: str | None = None,
    config: Config | None = None,
) -> LoadedModel:
    """A ``.onnx`` file is an export, which runs in OpenVINO unless `runtime` says otherwise."""
    path = Path(path).expanduser()
    if path.suffix.lower() == ".onnx":
        return load_export(path, opts, runtime, config)
    if runtime:
        raise ConfigError(f"{runtime} runs exports: make one with `d2-orient export {path}`")
    stored = checkpoint.read(path)
    cfg = _config_of(stored, path, opts, config)
    detector = build_detector(cfg)
    if not isinstance(detector, OrientedDetector):
        raise ConfigError(f"{cfg.MODEL.META_ARCHITECTURE} is not one of d2_orient's detectors")
    load_trained(detector, stored)
    cfg.defrost()
    cfg.ORIENT.CLASSES = detector.classes  # a plain checkpoint's may be those of DATASETS.TRAIN
    cfg.freeze()
    return LoadedModel(cfg, detector.eval())


def load_export(
    path: Path, opts: Sequence[Any] = (), runtime: str | None = None, config: Config | None = None
) -> LoadedModel:
    """As `load_model`, for an export of any name."""
    if runtime not in (None, *RUNTIMES):
        raise ConfigError(f"the runtime must be {' or '.join(RUNTIMES)}, not {runtime!r}")
    model, contents = read_export(path)
    cfg = _config_of(contents, path, opts, config)
    return LoadedModel(cfg, exported_detector(model, contents, cfg, runtime or "openvino"))


def _config_of(
    stored: checkpoint.Checkpoint, path: Path, opts: Sequence[Any], config: Config | None
) -> CfgNode:
    overrides = parse_overrides(opts) | {"MODEL.WEIGHTS": str(path)}
    cfg = user_config(recipe_of(stored, path) if config is None else config, overrides)
    cfg = resolve(cfg, stored, stock_classes=False)
    if misfit := misfit_of(cfg, stored):
        raise WeightsError(misfit)
    return cfg
