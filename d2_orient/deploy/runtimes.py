"""ONNX Runtime and OpenVINO, each as a function from a batch of pixels to named outputs."""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ..system import hardware
from ..system.extras import require

Session = Callable[[np.ndarray], dict[str, np.ndarray]]  # takes float32 [B, bands, H, W]


def _onnxruntime(model: bytes, precision: str) -> Session:
    onnxruntime = require("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Idle threads would otherwise spin on the cores that decoding and reading need.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    providers: list[Any] = ["CPUExecutionProvider"]
    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        gpu = int(os.environ.get("LOCAL_RANK", 0)) % (torch.cuda.device_count() or sys.maxsize)
        providers.insert(0, ("CUDAExecutionProvider", {"device_id": gpu}))
    session = onnxruntime.InferenceSession(model, options, providers)
    (image,), names = session.get_inputs(), [output.name for output in session.get_outputs()]

    def run(batch: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(names, session.run(None, {image.name: batch}), strict=True))

    return run


@functools.cache
def _openvino_core() -> Any:
    """One for good: each swaps the signal stack, and two can leave it in freed memory."""
    return require("openvino").Core()


def _openvino(model: bytes, precision: str) -> Session:
    core = _openvino_core()
    graph = core.read_model(model)
    if precision == "auto" and any(op.get_type_name() == "GridSample" for op in graph.get_ops()):
        precision = "float32"  # in bf16, such a graph's errors grow across the window
    bf16 = hardware.uses_bf16(torch.device("cpu"), precision)
    settings = {
        "INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32",
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,
    }
    compiled = core.compile_model(graph, "CPU", settings)
    request = compiled.create_infer_request()

    def run(batch: np.ndarray) -> dict[str, np.ndarray]:
        results = request.infer([batch], share_inputs=True, share_outputs=True)
        return {output.any_name: values for output, values in results.items()}

    return run


RUNTIMES = {"openvino": _openvino, "onnxruntime": _onnxruntime}
