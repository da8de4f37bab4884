"""Turning an export's hidden convolutions into int8, calibrated on the user's own pixels."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..system.extras import require


def quantised(data: bytes, windows: Sequence[np.ndarray]) -> bytes:
    """The same ONNX model in QDQ form. `windows` are float32 ``[H, W, bands]``."""
    batches = [window.transpose(2, 0, 1)[None].copy() for window in windows]
    onnx, tools = require("onnx"), require("onnxruntime.quantization")
    model = onnx.load_model_from_string(data)
    nodes = _hidden_nodes(model.graph)
    feeds = ({"image": batch} for batch in batches)
    # The library logs on the root logger, which without a handler would set itself up to print.
    logging.root.addHandler(silence := logging.NullHandler())
    try:
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(model, path := Path(folder, "model.onnx"))
            tools.quantize_static(
                path,
                path,
                SimpleNamespace(get_next=lambda: next(feeds, None)),
                per_channel=True,
                reduce_range=True,  # eight bits would overflow on CPUs without VNNI
                activation_type=tools.QuantType.QUInt8,
                nodes_to_quantize=[node.name for node in nodes],
            )
            return path.read_bytes()
    finally:
        logging.root.removeHandler(silence)


def _hidden_nodes(graph: Any) -> list[Any]:
    """The convolutions but for a head's last ones, and the steps that join them."""
    last = {node.input[0] for node in graph.node if node.op_type == "Transpose"}
    fixed = {tensor.name for tensor in graph.initializer}
    nodes = []
    made: set[str] = set()
    for node in graph.node:
        if node.op_type == "Conv":
            hidden = node.input[1] in fixed and node.output[0] not in last
        else:
            arity = {"Relu": 1, "Resize": 1, "MaxPool": 1, "Add": 2}.get(node.op_type)
            hidden = arity is not None and made.issuperset(node.input[:arity])
        if hidden:
            nodes.append(node)
            made.add(node.output[0])
    return nodes
