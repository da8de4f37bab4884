"""The timers that the benchmarks share."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping

import torch

_SETTLE = 0.25  # s; OpenMP's idle threads spin for 0.2, on the cores that the next call needs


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


def run_command(*words: object) -> tuple[float, float]:
    """The seconds and the peak memory in MB of ``d2-orient WORDS`` in a process of its own."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "d2_orient", *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def in_turns(calls: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """The median milliseconds of each call. They take turns, so a busy spell slows all alike."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for number in range(rounds):
        for name, call in calls.items():
            time.sleep(_SETTLE)
            times[name].append(milliseconds(call, 1, warm_up=1 + (number == 0)))
    return {name: statistics.median(values) for name, values in times.items()}
