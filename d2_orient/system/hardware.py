"""Choices that follow from the machine: device, precision, loader processes and memory."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ..errors import OrientError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def default_device() -> str:
    """The GPU if there is one."""
    return "cuda" if torch.cuda.device_count() else "cpu"


def default_workers() -> int:
    """Loader processes. Beside a network on a few cores they only take time from it."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    gpus = torch.cuda.device_count()
    return min(8, ((cores or 1) - 1) // gpus if gpus else (cores or 1) // 8)


def network_dtype(device: torch.device, precision: str) -> torch.dtype:
    """Resolve ``ORIENT.PRECISION``. Where bf16 is emulated, it is several times slower."""
    if precision != "auto":
        return {"bf16": torch.bfloat16, "float16": torch.float16}.get(precision, torch.float32)
    if device.type != "cuda":
        return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
    generation, _ = torch.cuda.get_device_capability(device)  # 7 is the V100's and the T4's
    return torch.bfloat16 if generation > 7 else torch.float16 if generation == 7 else torch.float32


def uses_bf16(device: torch.device, precision: str) -> bool:
    """Whether that is bf16."""
    return network_dtype(device, precision) == torch.bfloat16


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """The context in which networks run."""
    dtype = network_dtype(device, precision)
    half = dtype != torch.float32
    return torch.autocast(device.type, dtype if half else None, enabled=half)


@contextmanager
def one_thread() -> Iterator[None]:
    """Keeps PyTorch off the other cores. Its idle threads spin, and crowd out another runtime's."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def keep_freed_memory() -> None:
    """Have glibc reuse large freed blocks. Faulting in each feature map anew slows a network."""
    if platform.libc_ver()[0] == "glibc" and "MALLOC_TRIM_THRESHOLD_" not in os.environ:
        mallopt = ctypes.CDLL(None).mallopt
        if mallopt(_M_MMAP_THRESHOLD, 128 << 20) or mallopt(_M_MMAP_THRESHOLD, 32 << 20):  # older
            mallopt(_M_TRIM_THRESHOLD, 512 << 20)


@contextmanager
def memory_advice(advice: str) -> Iterator[None]:
    """Turns running out of memory into an error that says what to change."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(
            error
        ):
            raise OrientError(f"out of memory: {advice}") from error
        raise
