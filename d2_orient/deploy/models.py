"""Opening a checkpoint or an export for prediction."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from detectron2.config import CfgNode

from .. import checkpoint
from ..errors import ConfigError
from ..loading import build_config, load_config, parse_overrides
from ..modeling import OrientedDetector, build_detector
from .exported import exported_detector, read_export
from .runtimes import RUNTIMES

_UNMEASURED_THRESHOLD = 0.3


class LoadedModel(NamedTuple):
    """A detector that is ready to predict."""

    cfg: CfgNode
    detector: OrientedDetector
    threshold: float  # the score with the best F1 on validation


def load_model(
    path: str | Path, opts: Sequence[Any] = (), runtime: str | None = None
) -> LoadedModel:
    """A ``.onnx`` file is an export, which runs in OpenVINO unless `runtime` says otherwise."""
    path = Path(path).expanduser()
    if path.suffix.lower() == ".onnx":
        return load_export(path, opts, runtime)
    if runtime:
        raise ConfigError(f"{runtime} runs exports: make one with `d2-orient export {path}`")
    contents, cfg = checkpoint.read(path), load_config(None, path, opts)
    detector = build_detector(cfg).eval()
    detector.load_state_dict(contents["model"], strict=False)
    return LoadedModel(cfg, detector, _threshold(contents))


def load_export(path: Path, opts: Sequence[Any] = (), runtime: str | None = None) -> LoadedModel:
    """As `load_model`, for an export of any name."""
    if runtime not in (None, *RUNTIMES):
        raise ConfigError(f"the runtime must be {' or '.join(RUNTIMES)}, not {runtime!r}")
    model, contents = read_export(path)
    cfg = build_config(contents["config"] | parse_overrides(opts))
    cfg.MODEL.WEIGHTS = str(path)
    detector = exported_detector(model, contents, cfg, runtime or "openvino")
    return LoadedModel(cfg, detector, _threshold(contents))


def _threshold(contents: dict[str, Any]) -> float:
    return contents.get("score_threshold") or _UNMEASURED_THRESHOLD
