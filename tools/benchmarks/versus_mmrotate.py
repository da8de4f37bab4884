"""Time soba_R50 beside MMRotate's S2ANet-R50 on a generated 1024 px image, on the CPU, in turns.

Both have random weights, and go from a decoded image to boxes through their usual interface.
"""

import argparse
import statistics
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from models import untrained_predictor
from timing import milliseconds

from d2_orient.data.generated import generate_scene

ROUNDS = 7


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="the Python of an environment that has MMRotate")
    command = [parser.parse_args().python, str(Path(__file__).with_name("mmrotate_peer.py"))]
    image, _ = generate_scene(np.random.default_rng(0), 1024)
    ours = {
        f"soba_R50, {label}": untrained_predictor(
            "soba_R50", "MODEL.DEVICE", "cpu", "ORIENT.PRECISION", precision
        )
        for label, precision in (("defaults", "auto"), ("float32", "float32"))
    }
    peer_name = "MMRotate S2ANet-R50, defaults (float32)"
    times: dict[str, list[float]] = {name: [] for name in (peer_name, *ours)}
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer,
    ):
        cv2.imwrite(f"{folder}/scene.png", image)
        for _ in range(1 + ROUNDS):
            print(f"{folder}/scene.png", file=peer.stdin, flush=True)
            _, seconds, count = next(
                line for line in peer.stdout or () if line.startswith("result")
            ).split()
            times[peer_name].append(1000 * float(seconds))
            for name, predictor in ours.items():
                times[name].append(milliseconds(partial(predictor, image), 1, warm_up=0))
    medians = {name: statistics.median(values[1:]) for name, values in times.items()}
    print("| Model | ms | Speed against MMRotate |\n|---|---|---|")
    for name, median in medians.items():
        print(f"| {name} | {median:.0f} | {medians[peer_name] / median:.2f}x |")
    print(f"\nMMRotate returned {count} boxes.")


if __name__ == "__main__":
    main()
