"""The sub-commands and their flags."""

import argparse
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ..data.formats import WRITERS, mapping
from ..deploy import RUNTIMES
from ..workflows.demo import MINUTES

Add = Callable[..., Any]

_KEY = re.compile(r"[A-Z_]{2,}(\.[A-Z][A-Z0-9_]+)+|OUTPUT_DIR|SEED|CUDNN_BENCHMARK")


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """The arguments, with the sub-command's name as ``command``."""
    parser = argparse.ArgumentParser(
        prog="d2-orient", description="Find rotated objects in aerial and satellite images."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")
    for flags in _train, _predict, _evaluate, _check, _convert, _export, _demo:
        command = commands.add_parser(
            flags.__name__[1:], help=flags.__doc__, description=flags.__doc__
        )
        flags(command.add_argument)
        command.add_argument(
            "--overwrite",
            action="store_true",
            help="replace outputs that d2-orient did not write, or that have changed since",
        )
    args, rest = parser.parse_known_args(argv)
    if rest:  # KEY VALUE pairs on both sides of a flag
        if "opts" not in args or any(word.startswith("--") for word in rest):
            parser.error(f"unrecognized arguments: {' '.join(rest)}")
        args.opts += rest
    for names in (vars(args).get(flag, []) for flag in ("classes", "rename") if "opts" in args):
        # These flags take any number of words, and so any overrides that follow them.
        first = next((i for i, word in enumerate(names) if _KEY.fullmatch(word)), len(names))
        args.opts += names[first:]
        del names[first:]
    return args


def _number(kind: type, holds: Callable[[float], bool], wanted: str) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not holds(value := kind(text)):
            raise argparse.ArgumentTypeError(f"must be {wanted}")
        return value

    return number


_POSITIVE = _number(float, lambda value: 0 < value < math.inf, "a positive number")
_COUNT = _number(int, lambda value: value > 0, "1 or more")
_SHARE = _number(float, lambda value: 0 <= value <= 1, "between 0 and 1")


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _label_options(add: Add) -> None:
    add("--level", type=int, choices=(1, 2, 3), default=1, help="HRSC2016's class level")
    add("--class-field", default="", metavar="NAME", help="GIS labels: the class's attribute")
    _class_options(add)


def _class_options(add: Add) -> None:
    many = {"nargs": "+", "action": "extend", "default": []}
    add("--classes", **many, metavar="NAME", help="use only these classes of the labels")
    add("--rename", **many, metavar="OLD=NEW", help="rename or merge classes, before --classes")


def _config_option(add: Add) -> None:
    add("--config-file", metavar="FILE", help="for a checkpoint that does not describe its model")


def _train(add: Add) -> None:
    """Train a detector, or score one with --eval-only."""
    add("--config-file", required=True, metavar="FILE", help="a YAML file, or a shipped one's name")
    add(
        "--data",
        action="append",
        default=[],
        metavar="PATH",
        help="a labelled folder, in place of the config's data sets; repeat it for several",
    )
    add("--weights", type=_path, metavar="FILE", help="start from this model: MODEL.WEIGHTS")
    _class_options(add)
    add("--minutes", type=_POSITIVE, metavar="N", help="fit the whole run into this wall time")
    add("--resume", action="store_true", help="continue from the last checkpoint in OUTPUT_DIR")
    add("--eval-only", action="store_true", help="only score MODEL.WEIGHTS, or write a submission")
    add("--num-gpus", type=_COUNT, default=1, metavar="N", help="processes on each machine")
    add("--num-machines", type=_COUNT, default=1, metavar="N")
    add("--machine-rank", type=int, default=0, metavar="N")
    add("--dist-url", default="auto", metavar="URL", help="where several machines meet")
    add("opts", nargs="*", metavar="KEY VALUE", help="config overrides")


def _predict(add: Add) -> None:
    """Find objects in images or rasters of any size."""
    add("model", type=_path, metavar="MODEL", help="a checkpoint or an ONNX export")
    add("inputs", nargs="+", metavar="INPUT", help="images, rasters, folders or URLs")
    add(
        "--output",
        type=_path,
        required=True,
        metavar="PATH",
        help="a .geojson, .gpkg, .shp, .csv or COCO .json file, or a folder for Task 1 files",
    )
    add(
        "--score-threshold", type=_SHARE, metavar="S", help="default: the model's best; Task 1: all"
    )
    add("--classes", nargs="+", action="extend", default=[], metavar="NAME", help="keep only these")
    add("--aoi", type=_path, metavar="FILE", help="search only inside these polygons")
    add("--zones", type=_path, metavar="FILE", help="give each object a zone, and count by zone")
    add("--to", type=str.lower, choices=WRITERS, help="write labels to correct, into --output")
    add("--preview", type=_path, metavar="DIR", help="draw each scene there")
    add("--bands", nargs="+", type=_COUNT, metavar="N", help="the bands to read, counting from 1")
    add(
        "--value-range",
        nargs=2,
        type=float,
        metavar=("LOW", "HIGH"),
        help="the raster's values that stand for the model's darkest and brightest",
    )
    add("--tta", action="store_true", help="test-time augmentation: slower, and a little better")
    add("--runtime", choices=RUNTIMES, help="for an export; default: openvino")
    _config_option(add)
    add("opts", nargs="*", metavar="KEY VALUE", help="config overrides, after --output PATH")


def _evaluate(add: Add) -> None:
    """Score any detector's Task 1 files."""
    add("--labels", type=_path, required=True, metavar="PATH", help="a folder of labels")
    add(
        "--detections",
        nargs="+",
        action="extend",
        type=_path,
        required=True,
        metavar="PATH",
        help="a folder of Task1_*.txt, or several to compare",
    )
    add("--split", metavar="NAME", help="default: the one that holds the detections' images")
    add("--json", type=_path, metavar="FILE", help="write the scores there")
    add("--report", type=_path, metavar="DIR", help="write report.html there")
    _label_options(add)


def _check(add: Add) -> None:
    """Count a folder's labels, and list their problems."""
    add("path", type=_path, metavar="PATH", help="a labelled folder")
    add("--json", type=_path, metavar="FILE", help="write the counts and problems there")
    add("--preview", type=_path, metavar="DIR", help="draw some of each split's images there")
    _label_options(add)


def _convert(add: Add) -> None:
    """Copy a labelled folder into another format."""
    add("path", type=_path, metavar="PATH", help="a labelled folder")
    add("--to", required=True, type=str.lower, choices=[*WRITERS, *mapping.DRIVERS])
    add(
        "--output",
        type=_path,
        required=True,
        metavar="PATH",
        help="a folder of its own, or a map file",
    )
    _label_options(add)


def _export(add: Add) -> None:
    """Write a checkpoint as one ONNX file."""
    add("model", type=_path, metavar="MODEL", help="a checkpoint")
    add("--output", type=_path, required=True, metavar="FILE.onnx")
    add("--int8", type=_path, metavar="DIR", help="quantise it, calibrated on the images there")
    add(
        "--standalone", action="store_true", help="from an image to final boxes, in the graph alone"
    )
    _config_option(add)


def _demo(add: Add) -> None:
    """Train, score and map on generated scenes; no download."""
    add("--output", type=_path, default="output/demo", metavar="DIR", help="default: %(default)s")
    add("--minutes", type=_POSITIVE, default=MINUTES, metavar="N", help="default: %(default)s")
