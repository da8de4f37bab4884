"""Sending a batch from a loader process in one block of memory.

PyTorch would share and pin each tensor on its own, and a large batch has hundreds.
"""

import io
import pickle
from typing import Any, NamedTuple

import torch
from torch import Tensor

_ALIGNMENT = 64  # bytes

_Slot = tuple[int, torch.dtype, torch.Size, tuple[int, ...]]  # start in bytes, type, shape, strides


class Parcel(NamedTuple):
    """Any value, with its tensors apart."""

    outline: bytes
    block: Tensor

    @classmethod
    def of(cls, value: Any) -> "Parcel":
        """A copy of `value`."""
        packer = _Packer(outline := io.BytesIO())
        packer.dump(value)
        block = torch.empty(packer.size, dtype=torch.uint8)
        for slot, tensor in packer.tensors:
            _view(block, slot).copy_(tensor)
        return cls(outline.getvalue(), block)

    def opened(self) -> Any:
        """The value. Its tensors are views of the block."""
        return _Unpacker(self).load()


class _Packer(pickle.Pickler):
    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.tensors: list[tuple[_Slot, Tensor]] = []
        self.size = _ALIGNMENT

    def persistent_id(self, value: Any) -> _Slot | None:
        if not isinstance(value, Tensor):
            return None
        slot = self.size, value.dtype, value.shape, torch.empty_like(value).stride()
        self.tensors.append((slot, value))
        self.size += -(-value.nbytes // _ALIGNMENT) * _ALIGNMENT
        return slot


class _Unpacker(pickle.Unpickler):
    def __init__(self, parcel: Parcel) -> None:
        super().__init__(io.BytesIO(parcel.outline))
        self.block = parcel.block

    def persistent_load(self, slot: _Slot) -> Tensor:
        return _view(self.block, slot)


def _view(block: Tensor, slot: _Slot) -> Tensor:
    start, dtype, shape, strides = slot
    return block.view(dtype).as_strided(shape, strides, start // dtype.itemsize)
