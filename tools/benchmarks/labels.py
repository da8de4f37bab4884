"""Scoring beside dotadevkit, and checking XML labels, on generated data."""

import argparse
import contextlib
import io
import os
import tempfile
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from timing import milliseconds, run_command

from d2_orient import geometry
from d2_orient.data.formats import Options, dota
from d2_orient.data.formats.listing import Label
from d2_orient.evaluation import task1
from d2_orient.evaluation.scoring import PolygonDetections
from d2_orient.workflows.check import check
from d2_orient.workflows.evaluate import evaluate

CLASSES = dota.CLASSES["1.0"]
_OBJECT = (
    "<object><type>robndbox</type><name>{}</name><pose>Unspecified</pose><truncated>0</truncated>"
    "<difficult>0</difficult><robndbox><cx>{:.4f}</cx><cy>{:.4f}</cy><w>{:.4f}</w><h>{:.4f}</h>"
    "<angle>{:.6f}</angle></robndbox></object>\n"
)


def _corners(boxes: np.ndarray) -> np.ndarray:
    return geometry.boxes_to_polygons(torch.from_numpy(boxes)).numpy()


def write_results(root: Path, times: float) -> None:
    """`times` DOTA's validation split: 458 images, 29,000 objects and 300,000 detections.

    As there, a few images and classes hold most objects. Half the detections lie on an object.
    """
    rng, found = np.random.default_rng(0), {}
    shares = rng.lognormal(0, 1.3, round(458 * times))
    counts = 1 + rng.multinomial(round(29_000 * times) - len(shares), shares / shares.sum())
    low, high = (0, 0, 15, 8, -90), (3000, 3000, 90, 30, 90)
    (root / "labels").mkdir(parents=True)
    for number, count in enumerate(counts):
        boxes, classes = rng.uniform(low, high, (count, 5)), rng.geometric(0.3, count) % 15
        rows = zip(_corners(boxes).reshape(-1, 8).tolist(), classes, strict=True)
        labels = (Label(quad, CLASSES[label], 0, None) for quad, label in rows)
        dota.write_labels(root / f"labels/P{number:04d}.txt", labels)
        picks = rng.integers(count, size=round(count * 300 / 29))
        seen = abs(boxes[picks] + rng.normal(0, 3, (len(picks), 5)))
        seen[::2] = rng.uniform(low, high, seen[::2].shape)
        found[f"P{number:04d}"] = PolygonDetections(
            _corners(seen), rng.random(len(seen)), classes[picks]
        )
    task1.write_folder(root / "found", found, CLASSES)
    (root / "names.txt").write_text("\n".join(found))


def official(root: Path) -> float:
    """The mean VOC07 AP50 by dotadevkit."""
    from dotadevkit.evaluate.task1 import voc_eval

    paths = [str(root / name) for name in ("found/Task1_{:s}.txt", "labels/{:s}.txt", "names.txt")]
    with contextlib.redirect_stdout(io.StringIO()):
        return 100 * float(np.mean([voc_eval(*paths, name, 0.5, True)[2] for name in CLASSES]))


def write_xml(root: Path, files: int) -> None:
    """roLabelImg files of eight objects each, beside links to one image."""
    rng = np.random.default_rng(0)
    root.mkdir()
    for number in range(files):
        if number % 20_000 == 0:  # a file system allows only so many links
            cv2.imwrite(str(first := root / f"{number}.jpg"), np.zeros((800, 800, 3), np.uint8))
        else:
            os.link(first, root / f"{number}.jpg")
        boxes = rng.uniform((0, 0, 15, 8, 0), (800, 800, 90, 30, 3.14), (8, 5))
        objects = "".join(_OBJECT.format(rng.choice(CLASSES), *box) for box in boxes)
        (root / f"{number}.xml").write_text(f"<annotation>\n{objects}</annotation>\n")


def main() -> None:
    """Print both tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=float, nargs="+", default=[0.1, 1, 10])
    sizes = parser.parse_args().sizes
    with tempfile.TemporaryDirectory() as folder:
        print(
            "| Detections | dotadevkit, s | Ours, s | Ratio | The command, s |",
            "|---|---|---|---|---|",
            sep="\n",
        )
        for times in sizes:
            write_results(root := Path(folder, f"results-{times}"), times)
            paths = root / "labels", root / "found"
            ours = milliseconds(partial(evaluate, *paths), 3 if times <= 1 else 1, 0) / 1000
            peer = milliseconds(partial(official, root), 1, 0) / 1000 if times <= 1 else np.nan
            whole, _ = run_command("evaluate", "--labels", paths[0], "--detections", paths[1])
            cells = f"{peer:.1f} | {ours:.2f} | {peer / ours:.1f}x | {whole:.1f}"
            cells = cells.replace("nanx", "").replace("nan", "not run")
            print(f"| {300_000 * times:,.0f} | {cells} |", flush=True)
        print("\n| XML files | `check`, s | The command, s |\n|---|---|---|")
        for files in (round(20_000 * times) for times in sizes if times <= 1):
            write_xml(root := Path(folder, f"xml-{files}"), files)
            ours = milliseconds(partial(check, root, Options()), 1, 0) / 1000
            print(f"| {files:,} | {ours:.1f} | {run_command('check', root)[0]:.1f} |", flush=True)


if __name__ == "__main__":
    main()
