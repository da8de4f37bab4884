"""AP against latency: trained models in each precision and runtime, all through our scorer.

The latency is the mean over the scored images, from decoded pixels to final boxes, each model at
the scale that it was trained for.
"""

import argparse
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from timing import run_command

from d2_orient.data.formats import read_dataset
from d2_orient.data.records import Scene
from d2_orient.deploy import load_model
from d2_orient.evaluation.scoring import Matches, PolygonDetections, score

Form = tuple[str, Callable[[np.ndarray], PolygonDetections]]  # takes BGR
_PEER = "YOLO26n-OBB"


def our_forms(model: Path, typical: list[Scene], work: Path, bf16: bool) -> Iterator[Form]:
    """The checkpoint and its exports. int8 is calibrated on `typical` scenes."""

    def find(detector: Any, image: np.ndarray) -> PolygonDetections:
        (output,) = detector([{"image": cv2.cvtColor(image, cv2.COLOR_BGR2RGB)}])
        return PolygonDetections.of(output["instances"])

    def form(path: Path, precision: str = "float32", runtime: str | None = None) -> Any:
        opts = "ORIENT.PRECISION", precision, "MODEL.DEVICE", "cpu"
        return partial(find, load_model(path, opts, runtime).detector)

    (images := work / "typical").mkdir()
    for number, scene in enumerate(typical):
        (images / f"{number}{scene.image.suffix}").symlink_to(scene.image)
    run_command("export", model, "--output", plain := work / "float32.onnx")
    run_command("export", model, "--output", int8 := work / "int8.onnx", "--int8", images)
    yield "PyTorch", form(model)
    if bf16:
        yield "PyTorch, bf16", form(model, "bf16")
        yield "OpenVINO, bf16", form(plain, "bf16", "openvino")
        yield "OpenVINO, int8 and bf16", form(int8, "bf16", "openvino")
    for path, suffix in (plain, ""), (int8, ", int8"):
        yield f"ONNX Runtime{suffix}", form(path, runtime="onnxruntime")
        yield f"OpenVINO{suffix}", form(path, runtime="openvino")


def peer_forms(weights: Path, classes: tuple[str, ...], work: Path) -> Iterator[Form]:
    """Weights from ``ultralytics_peer.py``, and their export."""
    from ultralytics_peer import load_yolo

    def find(yolo: Any, image: np.ndarray) -> PolygonDetections:
        (result,) = yolo(image, conf=0.001, verbose=False)
        labels = np.array([classes.index(result.names[int(c)]) for c in result.obb.cls], np.int64)
        return PolygonDetections(
            result.obb.xyxyxyxy.double().numpy(), result.obb.conf.numpy(), labels
        )

    yield "PyTorch", partial(find, load_yolo(weights))
    exported = load_yolo(shutil.copy(weights, work / "peer.pt")).export(format="openvino")
    yield "OpenVINO", partial(find, load_yolo(exported))


def plot(path: Path, rows: list[tuple[str, str, float, float]]) -> None:
    """A colour for each model, and a marker for each form."""
    from matplotlib.figure import Figure

    figure = Figure((7.5, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="ms an image", ylabel="AP50", ylim=(0, 100))
    models, forms = (list(dict.fromkeys(row[i] for row in rows)) for i in (0, 1))
    for model, form, latency, ap50 in rows:
        style = f"{'os^Dv*'[forms.index(form)]}C{models.index(model)}"
        axes.plot(latency, ap50, style, label=f"{model}, {form}")
    axes.set_xlim(0)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", fontsize="small")
    figure.savefig(path, dpi=110)


def main() -> None:
    """Print the table, and draw it."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="our checkpoint")
    parser.add_argument("--data", type=Path, required=True, help="the folder that it learned from")
    parser.add_argument("--split", default="test")
    parser.add_argument("--peer", type=Path, help="weights from ultralytics_peer.py")
    parser.add_argument("--bf16", action="store_true", help="slow where it is not native")
    parser.add_argument("--plot", type=Path, help="a picture to write")
    args = parser.parse_args()
    classes = load_model(args.model).detector.classes
    splits = read_dataset(args.data, classes).splits
    scenes, rows = splits[args.split], []
    images = {str(scene.image): np.asarray(cv2.imread(str(scene.image))) for scene in scenes}
    print("| Model | Form | AP50 | AP75 | ms an image |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        forms = {"Ours": our_forms(args.model, splits["train"], Path(folder), args.bf16)}
        if args.peer:
            forms[_PEER] = peer_forms(args.peer, classes, Path(folder))
        for model, form, find in ((m, *own) for m in forms for own in forms[m]):
            find(next(iter(images.values())))
            start = time.perf_counter()
            found = {name: find(image) for name, image in images.items()}
            latency = 1000 * (time.perf_counter() - start) / len(images)
            scores = score(Matches(scenes, found, classes))
            ap50, ap75 = scores["AP50_voc12"], scores["AP75_voc12"]
            print(f"| {model} | {form} | {ap50:.2f} | {ap75:.2f} | {latency:.1f} |", flush=True)
            rows.append((model, form, latency, ap50))
    if args.plot:
        plot(args.plot, [row for row in rows if "bf16" not in row[1]])


if __name__ == "__main__":
    main()
