"""Images a second of surround_R152 at 800 px on a GPU, and how busy training keeps that GPU."""

import statistics
import subprocess
import tempfile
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


def main() -> None:
    """Print the figures. The weights are random, so no box reaches NMS."""
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs a GPU")
    image, _ = generate_scene(np.random.default_rng(0), 800)
    for precision in "auto", "float32":
        predictor = untrained_predictor("surround_R152", *ONE_PASS, "ORIENT.PRECISION", precision)
        print(f"{precision}: {1000 / milliseconds(partial(predictor, image), 50, 5):.0f} images/s")
    with tempfile.TemporaryDirectory() as folder:
        write_dataset(Path(folder, "data"), {"train": 32}, 1024)
        (name,) = d2_orient.register_dataset("bench", Path(folder, "data"))
        opts = ["DATASETS.TRAIN", name, "DATASETS.TEST", (), "SOLVER.MAX_ITER", _STEPS]
        opts += ["ORIENT.BACKBONE.PRETRAINED", False, "OUTPUT_DIR", folder]
        trainer = d2_orient.Trainer(d2_orient.load_config("surround_R152", opts=opts))
        trainer.register_hooks([Utilisation()])
        trainer.train()


if __name__ == "__main__":
    main()
