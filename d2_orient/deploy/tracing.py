"""Writing a detector's network as an ONNX graph, and checking that graph."""

import base64
import json
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from ..errors import OrientError
from ..modeling import OrientedDetector
from ..system.extras import require
from .exported import EXPORT_VERSION, METADATA_KEY
from .runtimes import RUNTIMES

_TOLERANCE = 2e-3  # of an output's norm
_ASSERTION = torch.ops.aten._assert_scalar.default


class _Graph(nn.Module):
    """From raw values to the detector's named outputs."""

    def __init__(self, detector: OrientedDetector) -> None:
        super().__init__()
        self.detector = detector

    def named(self, image: Tensor) -> tuple[dict[str, Tensor], Any]:
        detector = self.detector
        features = detector.backbone((image - detector.pixel_mean) / detector.pixel_std)
        return detector.to_tensors(detector.head(features))

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.named(image)[0].values())


def _noise(detector: OrientedDetector, batch: int, height: int, width: int) -> Tensor:
    shape = batch, len(detector.pixel_mean), height, width
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(height))
    return noise * detector.pixel_std + detector.pixel_mean


@torch.no_grad()
def traced(graph: nn.Module, example: Tensor, dims: dict[int, Any], outputs: list[str]) -> Any:
    """The ONNX model of a module that takes an ``image`` with these free `dims`."""
    require("onnxscript")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        captured = torch.export.export(graph, (example,), dynamic_shapes=(dims,), strict=False)
        # ONNX has no assertions, and those on the counts of boxes overflow its integers.
        for node in captured.graph.find_nodes(op="call_function", target=_ASSERTION):
            captured.graph.erase_node(node)
        captured.graph.eliminate_dead_code()
        with torch._dynamo.config.patch(do_not_emit_runtime_asserts=True):
            program = torch.onnx.export(
                captured, input_names=["image"], output_names=outputs, dynamo=True, verbose=False
            )
    assert program is not None
    own = (model := program.model_proto).graph
    for part in *own.node, *own.value_info, *own.input, *own.output, own:
        del part.metadata_props[:]  # stack traces, with this machine's paths
    return model


@torch.no_grad()
def write_onnx(path: Path, detector: OrientedDetector, contents: dict[str, Any]) -> float:
    """Export a detector on the CPU, with a checkpoint's description, `contents`, as metadata.

    Returns how far the file is from PyTorch on a second image of another size, and refuses if far.
    """
    graph, step = _Graph(detector).eval(), max(1, detector.backbone.size_divisibility)
    graph.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    unit = step * -(-128 // step)
    first, second = _noise(detector, 2, 2 * unit, 3 * unit), _noise(detector, 1, unit + step, unit)
    expected, layout = graph.named(second)
    rows, columns = (step * torch.export.Dim(name) for name in ("rows", "columns"))
    dims = {0: torch.export.Dim("batch"), 2: rows, 3: columns}
    model = traced(graph, first, dims, list(expected))
    metadata = contents | {"export_version": EXPORT_VERSION, "multiple": step, "layout": layout}
    outside = {
        name: tensor.contiguous()
        for name, tensor in detector.state_dict().items()
        if not name.startswith(("backbone.", "head.", "matcher.", "loss."))
    }
    metadata["tensors"] = base64.b64encode(safetensors.torch.save(outside)).decode()
    model.metadata_props.add(key=METADATA_KEY, value=json.dumps(metadata))
    data = model.SerializeToString()

    found = RUNTIMES["onnxruntime"](data, "float32")(second.numpy())
    errors = [
        np.linalg.norm(found[name] - value.numpy()) / value.norm().clamp(min=1e-6).item()
        if found[name].shape == value.shape
        else np.inf
        for name, value in expected.items()
    ]
    if not (error := float(np.max(errors))) < _TOLERANCE:
        raise OrientError(f"the export differs from PyTorch by {error:.2g}, so it was not saved")
    path.write_bytes(data)
    return error
