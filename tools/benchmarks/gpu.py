"""Images a second of surround_R152 at 800 px on a GPU, and how busy training keeps that GPU."""

import argparse
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from detectron2.engine import HookBase
from models import ONE_PASS, untrained_predictor
from timing import milliseconds

import d2_orient
from d2_orient.data.generated import generate_scene, write_dataset

_WARM_UP, _STEPS = 20, 120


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
        """Stop, and print the mean."""
        if self.trainer.iter == _STEPS - 1:
            self.sampler.terminate()
            busy = statistics.mean(map(int, self.sampler.communicate()[0].split()))
            print(f"Training keeps the GPU {busy:.0f}% busy")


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


def train_and_sample(config: str) -> None:
    """Train on generated scenes, and print the GPU's utilisation."""
    with tempfile.TemporaryDirectory() as folder:
        write_dataset(Path(folder, "data"), {"train": 32}, 1024)
        (name,) = d2_orient.register_dataset("bench", Path(folder, "data"))
        opts = ["DATASETS.TRAIN", name, "DATASETS.TEST", (), "SOLVER.MAX_ITER", _STEPS]
        opts += ["ORIENT.BACKBONE.PRETRAINED", False, "OUTPUT_DIR", Path(folder, "run")]
        trainer = d2_orient.Trainer(d2_orient.load_config(config, opts=opts))
        trainer.register_hooks([Utilisation()])
        trainer.train()


def main() -> None:
    """Print the figures. The weights are random, so no box reaches NMS."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config-file", default="surround_R152")
    config, repeats = parser.parse_args().config_file, 30 if torch.cuda.is_available() else 1
    print("| Images a second | DefaultPredictor | A list | The eager network |\n|---|---|---|---|")
    for precision in "auto", "float32":
        cells = (f"{rate:.0f}" for rate in images_a_second(config, precision, repeats))
        print(f"| {precision} | {' | '.join(cells)} |", flush=True)
    if not torch.cuda.is_available():
        raise SystemExit("those figures are the CPU's, and the rest needs a GPU")
    train_and_sample(config)


if __name__ == "__main__":
    main()
