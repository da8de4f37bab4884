"""Time a checkpoint of ours beside YOLO26n-OBB, from pixels to final boxes, in turns in one run."""

import argparse
import itertools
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
from d2_orient.deploy import RUNTIMES, load_model
from d2_orient.system import hardware

UNSCALED = ["ORIENT.INPUT.SCALE", 1, "MODEL.DEVICE", "cpu"]
_SCENE_SIDE = 8192


def collage(folder: Path, side: int) -> np.ndarray:
    """A BGR scene made of a 1024 px square from each image in turn."""
    count = side // 1024
    squares = list(itertools.islice(itertools.cycle(corners(folder, 1024, count**2)), count**2))
    return np.vstack([np.hstack(squares[row * count :][:count]) for row in range(count)])


def corners(folder: Path, side: int, count: int) -> list[np.ndarray]:
    """BGR squares from the first images that are large enough."""
    images = (np.asarray(cv2.imread(str(path))) for path in Folder(folder.resolve()).images())
    squares = (image[:side, :side].copy() for image in images if min(image.shape[:2]) >= side)
    return list(itertools.islice(squares, count))


def _row(case: str, ours: float, theirs: float, *boxes: int) -> str:
    counts = " / ".join(map(str, boxes))
    return f"| {case} | {ours:.0f} | {theirs:.0f} | {theirs / ours:.2f}x | {counts} |"


def _rows(
    title: str, pairs: dict[str, tuple[Callable[[], int], Callable[[], int]]], count: int
) -> None:
    """Each call takes this `count` of images."""
    calls = {f"{name}{i}": call for name, pair in pairs.items() for i, call in enumerate(pair)}
    times = in_turns(calls, 2)
    for name, (ours, theirs) in pairs.items():
        a, b = times[f"{name}0"] / count, times[f"{name}1"] / count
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

    def ours(call: Callable[[np.ndarray], Any], images: list[np.ndarray]) -> int:
        return sum(int((call(image)["instances"].scores >= threshold).sum()) for image in images)

    def exported(name: str, image: np.ndarray) -> Any:
        return exports[name]([{"image": cv2.cvtColor(image, cv2.COLOR_BGR2RGB)}])[0]

    def theirs(yolo: Any, images: list[np.ndarray]) -> int:
        return sum(len(yolo(image, imgsz=len(image), verbose=False)[0].obb) for image in images)

    for side in sides:
        image, copy = (
            corners(folder, side, 8 if side < 2048 else 2),
            shutil.copy(peer, work / f"peer{side}.pt"),
        )
        pairs = {
            name: (
                partial(ours, predictor, image),
                partial(theirs, load_yolo(peer), image),
            )
            for name, predictor in predictors.items()
        }
        for name, form in ("openvino", "openvino"), ("onnxruntime", "onnx"):
            options = {"simplify": False} if form == "onnx" else {}
            yolo = load_yolo(load_yolo(copy).export(format=form, imgsz=side, **options))
            pairs[name] = (
                partial(ours, partial(exported, name), image),
                partial(theirs, yolo, image),
            )
        _rows(f"{side} px", dict(pairs), len(image))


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
    cv2.imwrite(str(path := work / "small.png"), corners(folder, 512, 1)[0])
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


def sizes(model: Path, peer: Path, folder: Path, work: Path) -> None:
    """Milliseconds a megapixel for 500 images of as many sizes, and for images of one size."""
    scenes, rng = corners(folder, 1024, 20), np.random.default_rng(0)
    run_command("export", model, "--output", export := work / "sizes.onnx")
    shapes = {"many": rng.integers(400, 1000, (500, 2)), "one": np.full((100, 2), 700)}
    for name, sides in shapes.items():
        (work / name).mkdir()
        for number, (height, width) in enumerate(sides):
            pixels = scenes[number % len(scenes)][:height, :width]
            cv2.imwrite(str(work / name / f"{number}.jpg"), pixels)
    print("\n| Runtime | Many sizes, ms a megapixel | One size | Ratio |\n|---|---|---|---|")
    for runtime in None, "openvino", "onnxruntime":
        predictor = d2_orient.Predictor(export if runtime else model, runtime=runtime)
        predictor(work / "one/0.jpg")
        many, one = (
            milliseconds(partial(predictor, work / name), 1, 0) / sides.prod(1).sum() * 1e6
            for name, sides in shapes.items()
        )
        print(f"| {runtime or 'PyTorch'} | {many:.0f} | {one:.0f} | {many / one:.2f} |", flush=True)


def standalone(model: Path, peer: Path, folder: Path, work: Path) -> None:
    """A standalone export beside `Predictor`, both in ONNX Runtime."""
    run_command("export", model, "--output", work / "plain.onnx")
    run_command("export", model, "--standalone", "--output", work / "alone.onnx")
    alone = RUNTIMES["onnxruntime"]((work / "alone.onnx").read_bytes(), "float32")
    predictor = d2_orient.Predictor(work / "plain.onnx", runtime="onnxruntime")
    scenes = [image[..., ::-1].copy() for image in corners(folder, 1024, 12)]
    calls: dict[str, Callable[[], object]] = {
        "standalone": lambda: list(map(alone, scenes)),
        "Predictor": lambda: list(map(predictor, scenes)),
    }
    times = (f"{name} {ms / len(scenes):.0f} ms" for name, ms in in_turns(calls, 2).items())
    print(f"\nA 1024 px image in ONNX Runtime: {', '.join(times)}")


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="our checkpoint")
    parser.add_argument("images", type=Path, help="a folder of images that neither was trained on")
    parser.add_argument(
        "--peer", type=Path, help="from ultralytics_peer.py; default: random weights"
    )
    parser.add_argument("--sides", type=int, nargs="*", default=[512, 1024, 2048])
    parser.add_argument("--parts", nargs="*", default=["scene", "start_up", "sizes", "standalone"])
    args = parser.parse_args()
    print("| Case | Ours, ms | YOLO26n-OBB, ms | Ratio | Boxes |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        if not (peer := args.peer):
            load_yolo().save(peer := Path(folder, "random.pt"))
        shared = args.model, peer, args.images, Path(folder)
        if args.sides:
            images(*shared, args.sides)
        for part in scene, start_up, sizes, standalone:
            if part.__name__ in args.parts:
                part(*shared)


if __name__ == "__main__":
    main()
