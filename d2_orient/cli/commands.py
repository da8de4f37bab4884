"""The sub-commands and their flags."""

import argparse
import math
import sys
from collections.abc import Sequence
from pathlib import Path

import torch
from detectron2.engine import launch

from .. import IMPORTED_AT
from ..errors import OrientError
from ..workflows import demo, train


def main(argv: Sequence[str] | None = None, started: float = IMPORTED_AT) -> None:
    """Run a command. An error that the user can put right ends it with one message."""
    parser = _parser()
    args, rest = parser.parse_known_args(argv)
    if rest:  # KEY VALUE pairs on both sides of a flag
        if "opts" not in args or any(word.startswith("--") for word in rest):
            parser.error(f"unrecognized arguments: {' '.join(rest)}")
        args.opts += rest
    args.started = started
    try:
        args.run(args)
    except (OrientError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        raise SystemExit(130) from None


def _minutes(text: str) -> float:
    if not 0 < (value := float(text)) < math.inf:
        raise argparse.ArgumentTypeError("must be a positive number")
    return value


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="d2-orient", description="Find rotated objects in aerial and satellite images."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    command = commands.add_parser("train", help="train a detector, or score one with --eval-only")
    command.set_defaults(run=_train)
    add = command.add_argument
    add(
        "--config-file",
        required=True,
        metavar="FILE",
        help="a YAML file, or a shipped config's name",
    )
    add("--data", metavar="PATH", help="a labelled folder, in place of the config's data sets")
    add("--minutes", type=_minutes, metavar="N", help="fit the whole run into this wall time")
    add("--resume", action="store_true", help="continue from the last checkpoint in OUTPUT_DIR")
    add("--eval-only", action="store_true", help="only score MODEL.WEIGHTS")
    add("--num-gpus", type=int, default=1, metavar="N", help="GPUs on each machine")
    add("--num-machines", type=int, default=1, metavar="N")
    add("--machine-rank", type=int, default=0, metavar="N")
    add("--dist-url", default="auto", metavar="URL", help="where several machines meet")
    add("opts", nargs="*", metavar="KEY VALUE", help="config overrides")

    command = commands.add_parser("demo", help="train and score on generated scenes; no download")
    command.set_defaults(run=_demo)
    add = command.add_argument
    add(
        "--output",
        type=Path,
        default=Path("output/demo"),
        metavar="DIR",
        help="default: %(default)s",
    )
    add("--minutes", type=_minutes, default=demo.MINUTES, metavar="N", help="default: %(default)s")
    return parser


def _train(args: argparse.Namespace) -> None:
    if args.num_gpus * args.num_machines > 1 and args.num_gpus > torch.cuda.device_count():
        raise OrientError(
            f"--num-gpus is {args.num_gpus}, but PyTorch sees {torch.cuda.device_count()}"
        )
    launch(_train_here, args.num_gpus, args.num_machines, args.machine_rank, args.dist_url, (args,))


def _train_here(args: argparse.Namespace) -> None:
    train.train(
        args.config_file,
        args.opts,
        data=args.data,
        minutes=args.minutes,
        resume=args.resume,
        eval_only=args.eval_only,
        started=args.started,
    )


def _demo(args: argparse.Namespace) -> None:
    (result,) = demo.demo(args.output, args.minutes, args.started).values()
    print(f"\nAP50 on unseen generated scenes: {result['bbox']['AP50_voc12']:.1f} (VOC12)")
    print(f"Picture: {args.output / 'detections.png'}\nModel:   {args.output / 'model_final.pth'}")
