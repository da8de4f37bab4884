"""Run a grid of ablations over seeds, and print its table.

Scores are on a quarter of the training images, held out; no other split is used. Run it again
to resume: finished runs are skipped, and unfinished ones continue from their last checkpoint.
"""

import argparse
import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import yaml

METRICS = ("AP50_voc12", "AP75_voc12")


class Run(NamedTuple):
    """One row of the grid under one seed."""

    title: str
    row: str
    folder: Path
    words: list[str]  # arguments of the train command
    trains: bool

    def scores(self) -> dict[str, Any] | None:
        """What the run scored, if it has finished."""
        files = list(self.folder.glob("inference/*/scores.json"))
        return json.loads(files[0].read_text()) if files else None


def plan(args: argparse.Namespace) -> list[Run]:
    """All runs. A folder's name follows its settings, so changed ones never reuse a result."""
    data = args.data.resolve()
    shared = {"SOLVER.MAX_ITER": args.steps, "SOLVER.CHECKPOINT_PERIOD": 500, "TEST.EVAL_PERIOD": 0}
    shared |= {"ORIENT.DATA.HOLD_OUT": 0.25, "DATASETS.TEST": ()}
    shared |= dict(zip(args.opts[::2], args.opts[1::2], strict=True))
    runs: dict[tuple[str, str, int], Run] = {}
    for group in yaml.safe_load(args.grid.read_text()):
        for row, own in group["rows"].items():
            for seed in args.seeds:
                opts = group.get("opts", {}) | own | shared | {"SEED": seed}
                source = opts.pop("weights_of", None)
                if source:
                    opts["MODEL.WEIGHTS"] = (
                        runs[group["title"], source, seed].folder / "model_final.pth"
                    )
                words = [
                    "--config-file",
                    group["config"],
                    "--data",
                    str(data),
                    "--eval-only" if source else "--resume",
                ]
                words += [str(word) for pair in opts.items() for word in pair]
                label = re.sub(r"\W+", "-", f"{group['title']} {row} {seed}").lower()
                digest = hashlib.sha1(" ".join(words).encode()).hexdigest()[:6]
                runs[group["title"], row, seed] = Run(
                    group["title"], row, args.output / f"{label}-{digest}", words, not source
                )
    return list(runs.values())


def execute(run: Run, threads: int) -> None:
    """Finish one run in a process of its own."""
    command = [
        sys.executable,
        "-m",
        "d2_orient",
        "train",
        *run.words,
        "OUTPUT_DIR",
        str(run.folder),
    ]
    environment = os.environ | {
        "OMP_NUM_THREADS": str(threads),
        "OPENCV_FOR_THREADS_NUM": str(threads),
    }
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    outcome = f"failed: {done.stderr.strip()}" if done.returncode else "finished"
    print(f"{run.folder} {outcome}", file=sys.stderr, flush=True)


def table(runs: list[Run]) -> str:
    """The mean of each row over its seeds, plus or minus half their range."""
    lines = ["| Model | Variant | AP50 | AP75 | Seeds |", "|---|---|---|---|---|"]
    for title, row in dict.fromkeys(run[:2] for run in runs):
        results = [scores for run in runs if run[:2] == (title, row) and (scores := run.scores())]
        columns = ([scores[key] for scores in results] for key in METRICS)
        cells = [
            f"{sum(c) / len(c):.1f} ± {(max(c) - min(c)) / 2:.1f}" if c else "-" for c in columns
        ]
        lines.append(f"| {title} | {row} | {' | '.join(cells)} | {len(results)} |")
    return "\n".join(lines)


def main() -> None:
    """Run what is left of the grid, then print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a labelled folder")
    parser.add_argument("--grid", type=Path, default=Path(__file__).with_suffix(".yaml"))
    parser.add_argument("--output", type=Path, default=Path("output/ablations"))
    parser.add_argument("--steps", type=int, default=4000, help="of every run")
    parser.add_argument("--seeds", type=lambda text: [*map(int, text.split(","))], default="1,2")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    parser.add_argument("opts", nargs="*", metavar="KEY VALUE", help="overrides for every run")
    args = parser.parse_args()
    runs, threads = plan(args), max(1, (os.cpu_count() or 1) // args.jobs)
    for trains in True, False:
        left = [run for run in runs if run.trains == trains and run.scores() is None]
        with ThreadPoolExecutor(args.jobs) as pool:
            list(pool.map(execute, left, [threads] * len(left)))
    print(table(runs))
    sys.exit(any(run.scores() is None for run in runs))


if __name__ == "__main__":
    main()
