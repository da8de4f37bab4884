"""The timer that the benchmarks share."""

import statistics
import time
from collections.abc import Callable

import torch


def now() -> float:
    """The time, once any GPU has caught up."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def milliseconds(call: Callable[[], object], repeats: int, warm_up: int = 1) -> float:
    """The median time of `call`."""
    times = []
    for _ in range(warm_up + repeats):
        start = now()
        call()
        times.append(now() - start)
    return 1000 * statistics.median(times[warm_up:])
