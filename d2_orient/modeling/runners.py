"""Running a detector's network on windows, fused for speed unless anyone could tell."""

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_module

from ..system import hardware
from .fusing import fused, probe_of

if TYPE_CHECKING:
    from .detector import OrientedDetector


class Runner(Protocol):
    """What gives a head's outputs for ``[H, W, bands]`` windows of one size."""

    def prepared(self, detector: "OrientedDetector") -> contextlib.AbstractContextManager[Any]:
        """The block in which the windows of one call of the detector are run."""

    def __call__(self, detector: "OrientedDetector", windows: Sequence[np.ndarray]) -> Any:
        """The outputs."""


class TorchRunner:
    """Runs a fused copy of the network, which follows every change to the original.

    While the original has a hook, or a layer in training mode, it runs itself.
    """

    def __init__(self) -> None:
        self.network: nn.Module | None = None  # the copy
        self._snapshot: _Snapshot | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return TorchRunner, ()  # a copied or pickled detector fuses its own network

    def prepared(self, detector: "OrientedDetector") -> contextlib.AbstractContextManager[Any]:
        """Brings the copy up to date."""
        original = nn.Sequential(detector.backbone, detector.head)
        if self._snapshot is None or not self._snapshot.is_of(original):
            self._snapshot, self.network = _Snapshot(original), None
            if not self._snapshot.watched:
                self.network = _fused(detector, original)
        return contextlib.nullcontext()

    def __call__(self, detector: "OrientedDetector", windows: Sequence[np.ndarray]) -> Any:
        """The head's outputs."""
        images = detector.batch([torch.from_numpy(window).permute(2, 0, 1) for window in windows])
        if self.network is None:
            return detector.network(images)
        with hardware.autocast(detector.device, detector.precision):
            return self.network(images)


def _fused(detector: "OrientedDetector", original: nn.Module) -> nn.Module:
    if detector.device.type == "cpu":
        hardware.keep_freed_memory()
    probe = probe_of(len(detector.pixel_mean), detector.backbone.size_divisibility, detector.device)
    dtype = hardware.network_dtype(detector.device, detector.precision)
    return fused(original, probe, dtype)


class _Snapshot:
    """A network's layers, hooks and values at one moment.

    Values are compared byte by byte, since PyTorch does not count edits made through ``.data``.
    """

    def __init__(self, network: nn.Module) -> None:
        self._roots = list(network.children())
        self._layers = list(network.modules())[1:]
        self._tensors = [*network.parameters(), *network.buffers()]
        self._structure = self._read_structure()
        self.watched = bool(
            _global_hooks()
            or any(m.training or m._forward_hooks or m._forward_pre_hooks for m in self._layers)
        )
        views = [] if self.watched else list(map(_as_bytes, self._tensors))
        self._arrays = [view.numpy() for view in views if view.is_cpu]
        self._bytes = [array.tobytes() for array in self._arrays]
        self._on_device = [view for view in views if not view.is_cpu]
        self._joined = torch.cat(self._on_device) if self._on_device else None

    def is_of(self, network: nn.Module) -> bool:
        """Whether `network` is still all that it was."""
        return (
            self._roots == list(network.children())
            and self._structure == self._read_structure()
            and all(map(bytes.startswith, self._bytes, self._arrays))
            and (self._joined is None or torch.equal(self._joined, torch.cat(self._on_device)))
        )

    def _read_structure(self) -> list[Any]:
        state: list[Any] = [_global_hooks(), *map(Tensor.data_ptr, self._tensors)]
        for layer in map(vars, self._layers):
            state += layer["training"], *layer["_forward_hooks"], *layer["_forward_pre_hooks"]
            state += layer["_modules"].values()
            state += map(id, layer["_parameters"].values())
            state += map(id, layer["_buffers"].values())
        return state


def _global_hooks() -> int:
    return len(torch_module._global_forward_hooks) + len(torch_module._global_forward_pre_hooks)


def _as_bytes(tensor: Tensor) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())
