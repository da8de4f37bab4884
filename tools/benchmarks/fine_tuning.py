"""Train on a few images, from ImageNet and from trained weights, and count the errors on others."""

import argparse
import random
import tempfile
from dataclasses import replace
from pathlib import Path

from timing import run_command

import d2_orient
from d2_orient.data.formats import dota, read_dataset
from d2_orient.evaluation.scoring import Matches


def main() -> None:
    """Print the table. Each model keeps the threshold that its own run has learned."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path)
    parser.add_argument("data", type=Path, help="a labelled folder; only its train split is used")
    parser.add_argument("--images", type=int, default=20)
    parser.add_argument("--steps", type=int, default=600)
    args = parser.parse_args()
    dataset = read_dataset(args.data)
    scenes = random.Random(0).sample(dataset.splits["train"], args.images + 300)
    few, others = scenes[: args.images], scenes[args.images :]
    print("| From | Objects | Missed | False | Errors | Threshold |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as work:
        (data := Path(work, "data")).mkdir()
        dota.write(replace(dataset, splits={"train": few}), data)
        for name, start in ("ImageNet", ()), (args.weights.name, ("--weights", args.weights)):
            flags = "--config-file", "surround_nano", "--data", data, *start, "SEED", 1
            run = Path(work, name)
            run_command("train", *flags, "SOLVER.MAX_ITER", args.steps, "OUTPUT_DIR", run)
            predictor = d2_orient.Predictor(run / "model_final.pth")
            found = predictor([scene.image for scene in others])
            matches = Matches(others, {str(p.image): p.found for p in found}, dataset.classes)
            right, counted = matches.outcomes()
            objects = int((~matches.difficult).sum())
            missed, false = objects - right.sum(), (counted & ~right).sum()
            cells = name, objects, missed, false, missed + false, f"{predictor.score_threshold:.2f}"
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
