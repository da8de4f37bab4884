"""Training on generated data: being killed again and again, and a set of DOTA's size."""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import torch

from d2_orient import checkpoint
from d2_orient.data.formats import dota
from d2_orient.data.generated import generate_mosaic, write_dataset

_SIDES = 1024, 2048, 3072, 4000


def _start(data: Path, output: Path, *opts: object) -> subprocess.Popen[str]:
    words = ["train", "--config-file", "surround_nano", "--data", data, "--resume", "SEED", 0]
    words += [
        "ORIENT.BACKBONE.PRETRAINED",
        False,
        "MODEL.DEVICE",
        "cpu",
        "OUTPUT_DIR",
        output,
        *opts,
    ]
    command = [sys.executable, "-u", "-m", "d2_orient", *map(str, words)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def _await(output: Path, pattern: str, run: subprocess.Popen[str], known: set[Path]) -> None:
    while run.poll() is None and not set(output.glob(pattern)) - known:
        time.sleep(0.001)


def kills(root: Path, count: int = 20) -> None:
    """Every other kill comes during a save."""
    write_dataset(root / "data", {"train": 8, "val": 2}, 256)
    opts = ["SOLVER.MAX_ITER", 12 * count, "SOLVER.CHECKPOINT_PERIOD", 3, "TEST.EVAL_PERIOD", 10]
    opts += ["ORIENT.AUGMENT.CROP", 64, "SOLVER.IMS_PER_BATCH", 2]
    _start(root / "data", root / "alone", *opts).communicate()
    rng, output, killed, in_a_save = random.Random(0), root / "killed", 0, 0
    for number in range(count):
        known = {*output.glob("model_0*"), *output.glob(".model*")}
        with _start(root / "data", output, *opts) as run:
            _await(output, "model_0*", run, known)
            time.sleep(rng.uniform(0, 0.3))
            if number % 2:
                _await(output, ".model*", run, known)
                time.sleep(rng.uniform(0, 0.02))
            run.kill()
        killed += run.returncode < 0
        in_a_save += any(output.glob(".model*"))
    _start(root / "data", output, *opts).communicate()
    for name in "model_final.pth", "model_best.pth":
        a, b = (checkpoint.read(folder / name)["model"] for folder in (root / "alone", output))
        same = all(torch.equal(a[key], b[key]) for key in a)
        print(f"{name} is the same: {same}, after {killed} kills, {in_a_save} in a save")


def memory(root: Path, steps: int = 2000) -> None:
    """1,900 scenes with 190,000 objects, as links to four images."""
    rng, made = np.random.default_rng(0), []
    for side in _SIDES:
        pixels, labels = generate_mosaic(rng, 2, side // 2)
        cv2.imwrite(str(root / f"{side}.png"), pixels)
        made.append((root / f"{side}.png", labels))
    for folder in "images", "labelTxt":
        (root / "data" / folder).mkdir(parents=True)
    for number in range(1900):
        image, labels = made[number % len(made)]
        os.link(image, root / f"data/images/{number}.png")
        dota.write_labels(root / f"data/labelTxt/{number}.txt", (labels * 9)[:100])
    started, output = time.monotonic(), root / "run"
    with _start(root / "data", output, "SOLVER.MAX_ITER", steps, "ORIENT.DATA.HOLD_OUT", 0) as run:
        for line in run.stdout or ():
            if line.startswith("step") and run.poll() is None:
                fields = dict(
                    x.split(":") for x in Path(f"/proc/{run.pid}/status").read_text().splitlines()
                )
                now, peak = (int(fields[key].split()[0]) // 1024 for key in ("VmRSS", "VmHWM"))
                print(
                    f"{time.monotonic() - started:4.0f} s  {now} MB, peak {peak}  {line}",
                    end="",
                    flush=True,
                )


def main() -> None:
    """Run one trial."""
    parser = argparse.ArgumentParser(description=__doc__)
    trials = {"kills": kills, "memory": memory}
    parser.add_argument("trial", choices=trials)
    with tempfile.TemporaryDirectory() as folder:
        trials[parser.parse_args().trial](Path(folder))


if __name__ == "__main__":
    main()
