"""Turning an export's hidden convolutions into int8, calibrated on the user's own pixels."""

import logging
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..system.extras import require
from .runtimes import RUNTIMES

_LEVELS = 64  # of a weight on either side of 0: more would overflow on CPUs without VNNI
_DAMPING = 1e-3
_PATCHES = 2048  # of each window, for each convolution


def quantised(data: bytes, windows: Sequence[np.ndarray]) -> bytes:
    """The same ONNX model in QDQ form. `windows` are float32 ``[H, W, bands]``."""
    batches = [window.transpose(2, 0, 1)[None].copy() for window in windows]
    onnx, tools = require("onnx"), require("onnxruntime.quantization")
    model = onnx.load_model_from_string(data)
    nodes = _hidden_nodes(model.graph)
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    for name, products in _input_products(data, nodes, weights, batches).items():
        kernel = torch.tensor(onnx.numpy_helper.to_array(weights[name]))
        rounded = round_compensating(kernel.flatten(1), products).view_as(kernel)
        weights[name].CopyFrom(onnx.numpy_helper.from_array(rounded.numpy(), name))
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
                reduce_range=True,
                activation_type=tools.QuantType.QUInt8,
                nodes_to_quantize=[node.name for node in nodes],
            )
            return path.read_bytes()
    finally:
        logging.root.removeHandler(silence)


def round_compensating(weights: Tensor, products: Tensor) -> Tensor:
    """Round each row to its own grid, making up for each error in the columns still to come.

    This is GPTQ (Frantar et al., 2023). `products` are the inputs' second moments. A row's largest
    weight keeps its value, so the grid can be told from the result.
    """
    order = products.diagonal().argsort(descending=True)
    products = products[order][:, order].double()
    products.diagonal().add_(_DAMPING * products.diagonal().mean() + 1e-12)
    spread = torch.linalg.cholesky(products.inverse(), upper=True)
    original = weights[:, order].double()
    largest, pinned = original.abs().max(1)
    step, rest = largest.clamp(min=1e-30) / _LEVELS, original.clone()
    for column in range(len(order)):
        nearest = (rest[:, column] / step).round().clamp(-_LEVELS, _LEVELS) * step
        error = rest[:, column] - torch.where(pinned == column, original[:, column], nearest)
        rest[:, column:] -= error[:, None] * (spread[column, column:] / spread[column, column])
    return rest[:, order.argsort()].float()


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


def _input_products(
    data: bytes, nodes: list[Any], weights: dict[str, Any], batches: Sequence[np.ndarray]
) -> dict[str, Tensor]:
    """For each kernel that sees all its input's channels, the second moments of its patches."""
    model = require("onnx").load_model_from_string(data)
    convs = [
        node
        for node in nodes
        if node.op_type == "Conv" and all(a.i == 1 for a in node.attribute if a.name == "group")
    ]
    for name in dict.fromkeys(conv.input[0] for conv in convs):
        model.graph.output.add(name=name)
    session = RUNTIMES["onnxruntime"](model.SerializeToString(), "float32")
    sums: dict[str, Any] = defaultdict(float)
    for batch in batches:
        maps = session(batch)
        for conv in convs:
            size, source = tuple(weights[conv.input[1]].dims[2:]), maps[conv.input[0]]
            stride = max(1, int((source[0, 0].size / _PATCHES) ** 0.5))
            padding = size[0] // 2, size[1] // 2
            (patches,) = functional.unfold(torch.from_numpy(source), size, 1, padding, stride)
            sums[conv.input[1]] += (patches @ patches.T).double()
    return sums
