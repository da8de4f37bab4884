"""Train one config on each data set, score it, and print the table of results.

A folder that holds a finished run is scored from its files, and an unfinished run is resumed.
"""

import argparse
import json
from pathlib import Path

from timing import run_command

from d2_orient import checkpoint
from d2_orient.data.formats import read_dataset

# The classes of DOTA with enough objects in a part of it for a steady score.
_COMMON = [
    *("plane", "ship", "small-vehicle", "large-vehicle"),
    *("harbor", "tennis-court", "swimming-pool"),
]
_METRICS = ("AP50_voc12", "AP50_voc07", "AP75_voc12")
_DOTA_SCENES, _HRSC_TEST_IMAGES = 1869, 438  # of the official releases, with labels


def qualification(data: Path, scored: int) -> str:
    """What a reader must know before comparing a score with a published one."""
    dataset = read_dataset(data)
    if dataset.format == "DOTA" and (scenes := len(dataset.scenes)) < _DOTA_SCENES:
        return f"A {scenes}-scene subset of DOTA with its own split; not comparable"
    if dataset.format == "HRSC2016" and scored < _HRSC_TEST_IMAGES:
        return f"{scored} of HRSC2016's test images; near to published scores, not the same test"
    return f"{scored} images"


def row(data: Path, run: Path) -> str:
    """A run's scores on the test split, or else on validation."""
    files = sorted(
        run.glob("inference/*/scores.json"), key=lambda f: f.parent.name.endswith("test")
    )
    scores = json.loads(files[-1].read_bytes())
    stored = checkpoint.read(run / "model_final.pth", lazily=True)
    cells = [files[-1].parent.name, f"{stored['iteration'] + 1:,}"]
    cells += [f"{scores[metric]:.1f}" for metric in _METRICS]
    notes = qualification(data, scores["images"])
    if set(_COMMON) <= set(scores["classes"]):
        common = {name: scores["classes"][name][_METRICS[0]] for name in _COMMON}
        each = ", ".join(f"{name} {value:.1f}" for name, value in common.items())
        notes += f". The common classes average {sum(common.values()) / len(common):.1f}: {each}"
    return f"| {' | '.join(cells)} | {notes} |"


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", type=Path, help="labelled folders")
    parser.add_argument("--config", default="surround_nano")
    parser.add_argument("--minutes", type=float, default=30, help="for each data set")
    parser.add_argument("--output", type=Path, default="output/results")
    args = parser.parse_args()
    print("| Scored on | Steps | AP50, VOC12 | AP50, VOC07 | AP75 | Qualification |")
    print("|---|---|---|---|---|---|", flush=True)
    for data in args.data:
        run = args.output / f"{Path(args.config).stem}_{data.resolve().name}_{args.minutes:g}"
        if not any(run.glob("inference/*/scores.json")):
            flags = "--config-file", args.config, "--data", data, "--minutes", args.minutes
            run_command("train", *flags, "--resume", "SEED", 1, "OUTPUT_DIR", run)
        print(row(data, run), flush=True)


if __name__ == "__main__":
    main()
