"""How the cost of `evaluate`, with its report, grows with the objects in one image."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import torch

from d2_orient import geometry
from d2_orient.data.formats import dota
from d2_orient.data.formats.listing import Label
from d2_orient.evaluation import task1
from d2_orient.evaluation.scoring import PolygonDetections
from d2_orient.workflows.evaluate import evaluate

CLASSES = ("small-vehicle", "large-vehicle")
_AREA_EACH = 900  # px; about that of a car in a full car park
_SMALL, _LARGE = 5_000, 50_000


def write_scene(root: Path, count: int, side: int) -> None:
    """One image with `count` objects, and a detection near each."""
    rng = np.random.default_rng(0)
    boxes = rng.uniform((0, 0, 12, 5, -90), (side, side, 24, 10, 90), (count, 5))
    seen, classes = boxes + rng.normal(0, 1, boxes.shape), rng.integers(2, size=count)
    truths, found = geometry.boxes_to_polygons(torch.from_numpy(np.stack([boxes, seen]))).numpy()
    for name in "images", "labelTxt":
        (root / "val" / name).mkdir(parents=True)
    cv2.imwrite(str(root / "val/images/scene.png"), np.zeros((side, side, 3), np.uint8))
    rows = zip(truths.reshape(-1, 8).tolist(), classes, strict=True)
    labels = (Label(quad, CLASSES[index], 0, None) for quad, index in rows)
    dota.write_labels(root / "val/labelTxt/scene.txt", labels)
    task1.write_folder(
        root / "found", {"scene": PolygonDetections(found, rng.random(count), classes)}, CLASSES
    )


def cpu_seconds(root: Path) -> float:
    """Those of one `evaluate`."""
    start = time.process_time()
    evaluate(root / "val", root / "found", report=root / "report")
    return time.process_time() - start


def main() -> None:
    """Print the CPU time at both sizes, as the image grows and as it only gets more crowded."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    torch.set_num_threads(1)
    cases = (_SMALL, _SMALL), (_SMALL, _LARGE), (_LARGE, _LARGE)  # objects, and room for how many
    with tempfile.TemporaryDirectory() as folder:
        roots = [Path(folder, f"{count}_{room}") for count, room in cases]
        for root, (count, room) in zip(roots, cases, strict=True):
            write_scene(root, count, round((room * _AREA_EACH) ** 0.5))
        cpu_seconds(roots[0])
        times = [[cpu_seconds(root) for root in roots] for _ in range(rounds)]
    dense, sparse, large = map(statistics.median, zip(*times, strict=True))
    print(f"{_LARGE:,} objects: {large:.2f} s")
    for name, small in ("at the same density", dense), ("in the same image", sparse):
        print(f"{_SMALL:,} {name}: {small:.2f} s, so {large / small:.1f} times as much")


if __name__ == "__main__":
    main()
