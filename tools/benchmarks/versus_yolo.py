"""Time a checkpoint of ours beside YOLO26n-OBB, from pixels to final boxes, in turns in one run."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from detectron2.engine import DefaultPredictor
from timing import in_turns, milliseconds, run_command
from ultralytics_peer import load_yolo

import d2_orient
from d2_orient.data.formats.folders import Folder
from d2_orient.data.generated import write_geotiff
from d2_orient.deploy import load_model
from d2_orient.system import hardware

UNSCALED = ["ORIENT.INPUT.SCALE", 1, "MODEL.DEVICE", "cpu"]
_SCENE_SIDE = 8192


def collage(folder: Path, side: int) -> np.ndarray:
    """A BGR scene made of a 512 px square from each image in turn."""
    paths, count = Folder(folder.resolve()).images(), side // 512
    images = (cv2.imread(str(paths[i % len(paths)])) for i in range(count**2))
    squares = [np.tile(np.asarray(image), (3, 3, 1))[:512, :512] for image in images]
    return np.vstack([np.hstack(squares[row * count :][:count]) for row in range(count)])


def _row(case: str, ours: float, theirs: float, *boxes: int) -> str:
    counts = " / ".join(map(str, boxes))
    return f"| {case} | {ours:.0f} | {theirs:.0f} | {theirs / ours:.2f}x | {counts} |"


def _rows(
    title: str, pairs: dict[str, tuple[Callable[[], int], Callable[[], int]]], n: int
) -> None:
    calls = {f"{name}{i}": call for name, pair in pairs.items() for i, call in enumerate(pair)}
    times = in_turns(calls, n)
    for name, (ours, theirs) in pairs.items():
        a, b = times[f"{name}0"], times[f"{name}1"]
        print(
            _row(f"{title}, {name}", a, b, ours(), theirs()),
            flush=True,
        )


def images(model: Path, peer: Path, folder: Path, work: Path, sides: list[int]) -> None:
    """One decoded image, through each runtime. The peer's export is made for each size."""
    run_command("export", model, "--output", work / "ours.onnx")
    precisions = {"PyTorch": "auto"}
    if hardware.uses_bf16(torch.device("cpu"), "auto"):  # the peer stays in float32
        precisions["PyTorch, both in float32"] = "float32"
    predictors = {
        name: DefaultPredictor(
            d2_orient.load_config(weights=model, opts=[*UNSCALED, "ORIENT.PRECISION", precision])
        )
        for name, precision in precisions.items()
    }
    threshold = load_model(model).threshold
    exports = {
        name: load_model(work / "ours.onnx", UNSCALED, name).detector
        for name in ("openvino", "onnxruntime")
    }

    def ours(call: Callable[[], Any]) -> int:
        return int((call()["instances"].scores >= threshold).sum())

    def exported(name: str, image: np.ndarray) -> Any:
        return exports[name]([{"image": cv2.cvtColor(image, cv2.COLOR_BGR2RGB)}])[0]

    def theirs(yolo: Any, image: np.ndarray) -> int:
        return len(yolo(image, imgsz=len(image), verbose=False)[0].obb)

    for side in sides:
        image, copy = collage(folder, side), shutil.copy(peer, work / f"peer{side}.pt")
        pairs = {
            name: (
                partial(ours, partial(predictor, image)),
                partial(theirs, load_yolo(peer), image),
            )
            for name, predictor in predictors.items()
        }
        for name, form in ("openvino", "openvino"), ("onnxruntime", "onnx"):
            options = {"simplify": False} if form == "onnx" else {}
            yolo = load_yolo(load_yolo(copy).export(format=form, imgsz=side, **options))
            pairs[name] = (
                partial(ours, partial(exported, name, image)),
                partial(theirs, yolo, image),
            )
        _rows(f"{side} px", dict(pairs), 15 if side < 2048 else 3)


def scene(model: Path, peer: Path, folder: Path, work: Path) -> None:
    """From a GeoTIFF to merged boxes, both with windows of 1024 px that overlap by 200."""
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    write_geotiff(path := work / "scene.tif", collage(folder, _SCENE_SIDE)[..., ::-1])
    sliced = AutoDetectionModel.from_pretrained(
        "ultralytics", model=load_yolo(peer), image_size=1024
    )
    windows: dict[str, Any] = {"slice_height": 1024, "slice_width": 1024}
    windows |= dict.fromkeys(("overlap_height_ratio", "overlap_width_ratio"), 200 / 1024)
    counts, opts = [], [*UNSCALED, "ORIENT.WINDOW.SIZE", 1024, "ORIENT.WINDOW.OVERLAP", 200]
    a = milliseconds(lambda: counts.append(len(d2_orient.predict(model, path, opts=opts)[0])), 1, 0)
    b = milliseconds(
        lambda: counts.append(
            len(
                get_sliced_prediction(
                    str(path), sliced, verbose=0, **windows
                ).object_prediction_list
            )
        ),
        1,
        0,
    )
    print(_row(f"{_SCENE_SIDE} px scene, with SAHI", a, b, *counts))


def start_up(model: Path, peer: Path, folder: Path, work: Path) -> None:
    """A new process for one small image, after one such run."""
    cv2.imwrite(str(path := work / "small.png"), collage(folder, 512))
    code = f"from ultralytics import YOLO; YOLO({str(peer)!r})({str(path)!r})"
    outputs = (work / f"{number}.csv" for number in range(99))
    calls: dict[str, Callable[[], object]] = {
        "ours": lambda: run_command("predict", model, path, "--output", next(outputs)),
        "peer": partial(
            subprocess.run, [sys.executable, "-c", code], check=True, capture_output=True
        ),
    }
    a, b = (milliseconds(call, 2) for call in calls.values())
    print(_row("Start-up and a 512 px image", a, b))


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="our checkpoint")
    parser.add_argument(
        "peer", type=Path, help="weights from ultralytics_peer.py, of the same data"
    )
    parser.add_argument("images", type=Path, help="a folder of images that neither was trained on")
    parser.add_argument("--sides", type=int, nargs="*", default=[512, 1024, 2048])
    parser.add_argument("--parts", nargs="*", default=["scene", "start_up"])
    args = parser.parse_args()
    print("| Case | Ours, ms | YOLO26n-OBB, ms | Ratio | Boxes |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        shared = args.model, args.peer, args.images, Path(folder)
        if args.sides:
            images(*shared, args.sides)
        for part in scene, start_up:
            if part.__name__ in args.parts:
                part(*shared)


if __name__ == "__main__":
    main()
