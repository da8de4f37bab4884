"""Running the command that the arguments name, and ending it with one message if it fails."""

import argparse
import functools
import gc
import sys
from collections.abc import Callable, Sequence
from typing import Any

from .. import IMPORTED_AT
from ..config import parse_overrides, user_config
from ..data.formats import Options
from ..data.selection import ClassSelection
from ..errors import DataError, OrientError, Stopped
from ..files import overwriting
from ..system import distributed
from ..system.logs import logging_to
from ..workflows import check, convert, demo, evaluate, export, predict, train
from .arguments import parse


def main(argv: Sequence[str] | None = None, started: float = IMPORTED_AT) -> None:
    """Run a command. An error that the user can put right ends it with one message."""
    args = parse(argv)
    args.started = started
    if argv is None:  # the process is ours
        gc.freeze()  # what imports made is never garbage, and scanning it slows the start and exit
    _guarded(_COMMANDS[args.command], args)


def _guarded(command: Callable[[argparse.Namespace], None], args: argparse.Namespace) -> None:
    try:
        with overwriting(args.overwrite):
            command(args)
    except (OrientError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(1) from None
    except Stopped as stop:
        raise SystemExit(128 + stop.number) from None
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        raise SystemExit(130) from None


def _train(args: argparse.Namespace) -> None:
    on_gpus = user_config(args.config_file, parse_overrides(args.opts)).MODEL.DEVICE != "cpu"
    if args.num_gpus * args.num_machines == 1:
        with distributed.joined(gradients=True, on_gpus=on_gpus):
            _train_here(args)
    else:
        task = functools.partial(_guarded, _train_here, args)
        distributed.launch(
            task, args.num_gpus, args.num_machines, args.machine_rank, args.dist_url, on_gpus
        )


def _train_here(args: argparse.Namespace) -> None:
    flags = {
        "MODEL.WEIGHTS": args.weights,
        "ORIENT.DATA.CLASSES": args.classes,
        "ORIENT.DATA.RENAME": args.rename,
    }
    train.train(
        args.config_file,
        _overrides(flags, args),
        data=args.data,
        minutes=args.minutes,
        resume=args.resume,
        eval_only=args.eval_only,
        started=args.started,
    )


@logging_to()
def _predict(args: argparse.Namespace) -> None:
    flags = {
        "ORIENT.INPUT.BANDS": args.bands,
        "ORIENT.INPUT.VALUE_RANGE": args.value_range,
        "TEST.AUG.ENABLED": args.tta,
    }
    predict.predict(
        args.model,
        args.inputs,
        args.output,
        score_threshold=args.score_threshold,
        preview=args.preview,
        runtime=args.runtime,
        classes=args.classes,
        aoi=args.aoi,
        zones=args.zones,
        to=args.to,
        config=args.config_file,
        opts=_overrides(flags, args),
    )


def _overrides(flags: dict[str, Any], args: argparse.Namespace) -> list[Any]:
    """The keys of those `flags` that are given, and then the command's own KEY VALUE pairs."""
    return [word for pair in flags.items() if pair[1] for word in pair] + args.opts


def _selection(args: argparse.Namespace) -> ClassSelection:
    return ClassSelection(args.classes, args.rename)


def _options(args: argparse.Namespace) -> Options:
    return Options(args.level, args.class_field)


@logging_to()
def _evaluate(args: argparse.Namespace) -> None:
    evaluate.evaluate(
        args.labels,
        args.detections,
        _options(args),
        args.split,
        args.json,
        args.report,
        _selection(args),
    )


@logging_to()
def _check(args: argparse.Namespace) -> None:
    summary = check.check(args.path, _options(args), args.json, args.preview, _selection(args))
    if errors := summary["errors"]:
        raise DataError("\n  ".join([f"{len(errors)} files cannot be read:", *errors]))
    if not summary["objects"]:
        raise DataError(f"no object was read from {args.path}, so there is nothing to learn there")


@logging_to()
def _convert(args: argparse.Namespace) -> None:
    convert.convert(args.path, args.to, args.output, _options(args), _selection(args))


@logging_to()
def _export(args: argparse.Namespace) -> None:
    export.export(args.model, args.output, args.int8, args.config_file, args.standalone)


def _demo(args: argparse.Namespace) -> None:
    (result,) = demo.demo(args.output, args.minutes, args.started).values()
    print(f"\nAP50 on unseen generated scenes: {result['bbox']['AP50_voc12']:.1f} (VOC12)")
    for label, name in demo.RESULTS.items():
        print(f"{label + ':':9}{args.output / name}")


_COMMANDS = {
    "train": _train,
    "predict": _predict,
    "evaluate": _evaluate,
    "check": _check,
    "convert": _convert,
    "export": _export,
    "demo": _demo,
}
