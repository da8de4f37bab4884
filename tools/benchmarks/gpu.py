"""All that only a GPU can show, as one table: its tests, its speed, and a short run of a config."""

import argparse
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from detectron2.engine import HookBase
from models import ONE_PASS, untrained_predictor
from timing import milliseconds

import d2_orient
from d2_orient.data.generated import generate_scene, write_dataset
from d2_orient.system import hardware

_WARM_UP, _STEPS = 20, 300

Rows = Iterator[tuple[str, str]]


class Utilisation(HookBase):
    """Samples ``nvidia-smi`` over the steps that follow the warm-up."""

    def before_step(self) -> None:
        """Start sampling."""
        if self.trainer.iter == _WARM_UP:
            query = ["--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--id=0"]
            self.sampler = subprocess.Popen(
                ["nvidia-smi", *query, "--loop-ms=200"], stdout=subprocess.PIPE, text=True
            )

    def after_step(self) -> None:
        """Stop, and keep the mean."""
        if self.trainer.iter == _STEPS - 1:
            self.sampler.terminate()
            self.busy = statistics.mean(map(int, self.sampler.communicate()[0].split()))


def images_a_second(config: str, precision: str, repeats: int) -> list[float]:
    """From 8-bit pixels in the host's memory to boxes: one image at a time, and a list of them.

    The third figure is of the network as it trains, on the same batch and without decoding.
    """
    image, _ = generate_scene(np.random.default_rng(0), 800)
    predictor = untrained_predictor(config, *ONE_PASS, "ORIENT.PRECISION", precision)
    model, count = predictor.model, max(1, predictor.model.batch_pixels // 800**2)
    tensors = [torch.from_numpy(image).permute(2, 0, 1)] * count
    calls: list[tuple[int, Callable[[], object]]] = [
        (1, partial(predictor, image)),
        (count, partial(model, [{"image": tensor} for tensor in tensors])),
        (count, lambda: model.network(model.batch(tensors))),
    ]
    with torch.no_grad():
        return [1000 * images / milliseconds(call, repeats, 3) for images, call in calls]


def training(config: str) -> Rows:
    """A short run on generated scenes, from random weights."""
    with tempfile.TemporaryDirectory() as folder:
        write_dataset(Path(folder, "data"), {"train": 32, "val": 4}, 1024)
        opts = ["ORIENT.DATA.PATH", Path(folder, "data"), "SOLVER.MAX_ITER", _STEPS]
        opts += ["ORIENT.BACKBONE.PRETRAINED", False, "OUTPUT_DIR", Path(folder, "run")]
        trainer = d2_orient.Trainer(d2_orient.load_config(config, opts=opts))
        trainer.register_hooks([utilisation := Utilisation()])
        (result,) = trainer.train().values()
    losses = [loss for loss, _ in trainer.storage.history("total_loss").values()]
    first, last = statistics.mean(losses[:_WARM_UP]), statistics.mean(losses[-_WARM_UP:])
    yield "A training step", f"{1000 * trainer.clock.pace:.0f} ms"
    yield "Training keeps the GPU busy", f"{utilisation.busy:.0f}%"
    yield "Peak memory", f"{torch.cuda.max_memory_allocated() / 2**30:.1f} GiB"
    yield f"Loss over {_STEPS} steps on generated scenes", f"{first:.2f} to {last:.2f}"
    yield "AP50 after them", f"{result['bbox']['AP50_voc12']:.1f}"


def checks(config: str) -> Rows:
    """Each check and its result. In predicting, the weights are random and no box reaches NMS."""
    dtype = hardware.network_dtype(torch.device("cuda"), "auto")
    yield "GPU", f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, {dtype}"
    pytest = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "--numprocesses", "6"]
    tests = subprocess.run(pytest, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    print(tests.stdout if tests.returncode else "", file=sys.stderr)
    yield "The GPU tests", tests.stdout.splitlines()[-1]
    for precision in "auto", "float32":
        single, listed, eager = images_a_second(config, precision, 15)
        rates = f"{listed:.0f} in a list, {single:.0f} one by one, {eager:.0f} unfused"
        yield f"Images of 800 px a second, precision {precision}", rates
    yield from training(config)


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config-file", default="surround_R152")
    config = parser.parse_args().config_file
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch sees no GPU")
    rows = []
    for check, result in checks(config):
        rows.append(f"| {check} | {result} |")
        print(rows[-1], file=sys.stderr)
    print(f"\n| `{config}` | |", "|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    main()
