"""An ONNX export as a detector that decodes, tiles and merges as its checkpoint does.

The file has one input, ``image``: float32 ``[B, bands, H, W]`` in the raster's own values, RGB for
colour. Its metadata has one entry, ``d2_orient``, of JSON: a checkpoint's description, and

===================  ==========================================================
``export_version``   2
``multiple``         H and W must be multiples of this; pad with ``pixel_mean``
``layout``           what the detector needs to make sense of the outputs
``tensors``          those outside the graph, as safetensors in Base64; not in version 1
===================  ==========================================================
"""

import base64
import json
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import safetensors.torch
import torch
from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY
from torch import nn

from .. import checkpoint
from ..errors import WeightsError
from ..modeling import OrientedDetector
from ..modeling.registry import lookup
from ..system import hardware
from ..system.extras import require
from .runtimes import RUNTIMES

EXPORT_VERSION = 2
METADATA_KEY = "d2_orient"


def read_export(path: Path) -> tuple[Any, dict[str, Any]]:
    """An ONNX model, and what it says about itself. One that points to other files is refused."""
    onnx = require("onnx")
    if not path.is_file():
        raise WeightsError(f"{path}: no such export")
    try:
        model = onnx.load_model_from_string(path.read_bytes())
        contents = json.loads({e.key: e.value for e in model.metadata_props}[METADATA_KEY])
        newer = contents["export_version"] > EXPORT_VERSION
    except Exception as error:  # protobuf's errors among them
        raise WeightsError(f"{path} is damaged, or was not made by `d2-orient export`") from error
    if newer:
        raise WeightsError(f"{path} has format {contents['export_version']}: upgrade d2_orient")
    if contents.get("standalone"):
        raise WeightsError(f"{path} runs by itself. For `predict`, export without --standalone")
    if any(tensor.external_data for tensor in model.graph.initializer):
        raise WeightsError(f"{path} keeps its weights in other files, as our exports never do")
    return model, checkpoint.migrated(contents)


class ExportRunner:
    """Runs an ONNX graph in place of a detector's network."""

    def __init__(self, model: Any, contents: dict[str, Any], runtime: str, precision: str) -> None:
        self.session = RUNTIMES[runtime](model.SerializeToString(), precision)
        self.multiple, self.layout = contents["multiple"], contents["layout"]
        self.padding = np.array(contents["pixel_mean"], np.float32)

    def prepared(self, detector: OrientedDetector) -> AbstractContextManager[None]:
        """PyTorch leaves the cores to the runtime."""
        return hardware.one_thread()

    def __call__(self, detector: OrientedDetector, windows: Sequence[np.ndarray]) -> Any:
        """The head's outputs."""
        rows, columns, bands = windows[0].shape
        height, width = (-(-side // self.multiple) * self.multiple for side in (rows, columns))
        batch = np.empty((len(windows), bands, height, width), np.float32)
        batch[:, :, rows:] = batch[..., columns:] = self.padding[:, None, None]
        for slot, window in zip(batch, windows, strict=True):
            for band, plane in enumerate(cv2.split(window)):
                # A conversion, which this call makes faster than NumPy does from bytes.
                into = slot[band, :rows, :columns]
                cv2.addWeighted(plane, 1, plane, 0, 0, into, cv2.CV_32F)
        tensors = {name: torch.from_numpy(values) for name, values in self.session(batch).items()}
        return detector.from_tensors(tensors, self.layout, height, width)


def exported_detector(
    model: Any, contents: dict[str, Any], cfg: CfgNode, runtime: str
) -> OrientedDetector:
    """The detector of `cfg`, with the ONNX `model` in place of its network."""
    family = lookup(META_ARCH_REGISTRY, cfg.MODEL.META_ARCHITECTURE, "MODEL.META_ARCHITECTURE")
    no_parts = {"backbone": nn.Identity(), "head": nn.Identity(), "matcher": None, "loss": None}
    detector = family(**no_parts, **family.settings(cfg)).eval()
    if "tensors" in contents:
        detector.load_state_dict(safetensors.torch.load(base64.b64decode(contents["tensors"])))
    detector.runner = ExportRunner(model, contents, runtime, cfg.ORIENT.PRECISION)
    detector.guard.trust()
    return detector
