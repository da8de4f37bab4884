"""Train YOLO26n-OBB from scratch for a wall time, and write its detections as Task 1 files.

Make the data with ``d2-orient convert --to yolo``, and score the files with ``d2-orient evaluate``.
"""

import argparse
import os
from pathlib import Path
from typing import Any

import torch

# No downloads, installs or usage reports.
os.environ |= {"YOLO_OFFLINE": "True", "YOLO_AUTOINSTALL": "False", "YOLO_VERBOSE": "False"}
THREADS = torch.get_num_threads()


def load_yolo(weights: str | Path = "yolo26n-obb.yaml") -> Any:
    """The peer, on all the cores that we use. Left alone, it keeps one of them idle."""
    from ultralytics import YOLO

    model = YOLO(weights, task="obb")
    for event in "on_train_start", "on_predict_start":
        model.add_callback(event, lambda _: torch.set_num_threads(THREADS))
    return model


def main() -> None:
    """Train, then predict on one split."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder in YOLO-OBB layout")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--size", type=int, default=512, help="its imgsz")
    parser.add_argument("--split", default="test")
    args = parser.parse_args()
    output = args.output.resolve()
    # By default it steps once in 64 images, which leaves a short run too few steps.
    options = {"batch": 8, "nbs": 8, "cache": "ram", "val": False, "plots": False}
    load_yolo().train(
        data=args.data / "data.yaml",
        imgsz=args.size,
        time=args.minutes / 60,
        project=output,
        exist_ok=True,
        **options,
    )
    model = load_yolo(output / "train/weights/last.pt")
    lines: dict[str, list[str]] = {name: [] for name in model.names.values()}
    for result in model(args.data / "images" / args.split, conf=0.001, stream=True, verbose=False):
        boxes = result.obb
        for label, score, quad in zip(boxes.cls, boxes.conf, boxes.xyxyxyxy, strict=True):
            corners = " ".join(f"{value:.2f}" for value in quad.flatten())
            lines[model.names[int(label)]].append(f"{Path(result.path).stem} {score} {corners}\n")
    for name, rows in lines.items():
        (output / f"Task1_{name}.txt").write_text("".join(rows))


if __name__ == "__main__":
    main()
