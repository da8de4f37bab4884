"""Time our models beside the other libraries' on the CPU, each in its own process, in turns.

All have random weights and generated input, so hardly a box reaches NMS.
"""

import argparse
import contextlib
import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from contenders import BATCH, CONTENDERS, NO_STEP, SIDE

from d2_orient.data.generated import generate_scene

_PATIENCE = 10  # s; a model that is slower than this is timed once
_SERVER = Path(__file__).with_name("contenders.py")


def ask(process: subprocess.Popen[str], request: str) -> tuple[float, int]:
    """The seconds that a contender takes over a request, and the boxes that it returns."""
    print(request, file=process.stdin, flush=True)
    for line in process.stdout or ():
        if line.startswith("result"):
            _, seconds, count = line.split()
            return float(seconds), int(count)
    raise SystemExit(f"{process.args!r} failed")


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mmrotate", help="the Python that has MMRotate; without, it is left out")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", help="a part of the contenders' names")
    args = parser.parse_args()
    pythons = {name: args.mmrotate if "MMRotate" in name else sys.executable for name in CONTENDERS}
    processes, rows, rounds = {}, {}, {}
    with contextlib.ExitStack() as stack:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "scene.png")
        cv2.imwrite(str(path), generate_scene(np.random.default_rng(0), 1024)[0])
        for name, python in pythons.items():
            if python and args.only in name:
                start, pipe = time.perf_counter(), subprocess.PIPE
                process = subprocess.Popen([python, _SERVER, name], -1, None, pipe, pipe, text=True)
                processes[name] = stack.enter_context(process)
                seconds, count = ask(process, f"predict {path}")
                rows[name] = [str(count), f"{time.perf_counter() - start:.1f}"]
                rounds[name] = args.rounds if seconds < _PATIENCE else 1
        for request, left_out in (f"predict {path}", {}), ("step", NO_STEP):
            times: dict[str, list[float]] = {name: [] for name in processes.keys() - left_out}
            for name in times if request == "step" else ():
                ask(processes[name], request)  # start-up was the other's warm-up
            for number, name in itertools.product(range(args.rounds), times):
                if number < rounds[name]:
                    time.sleep(0.3)  # until the last one's threads have stopped spinning
                    times[name].append(1000 * ask(processes[name], request)[0])
            for name, row in rows.items():
                row.append(left_out.get(name) or f"{statistics.median(times[name]):.0f}")
    step = f"Training step on {BATCH} x {SIDE} px, ms"
    print(f"| Model | Boxes | Start-up and one image, s | 1024 px, ms | {step} |\n{'|---' * 5}|")
    for name, row in rows.items():
        print(f"| {name} | {' | '.join(row)} |")


if __name__ == "__main__":
    main()
