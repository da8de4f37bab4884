"""One self-contained HTML page on a detector's errors."""

import base64
import itertools
import math
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from importlib import resources
from pathlib import Path
from typing import Any

import cv2
import jinja2
import numpy as np

from ..data.rasters import Raster, open_raster
from ..errors import ImageError
from ..files import BLANK_SEAL, write_output
from . import analysis
from .drawing import WHITE, outline, picture
from .scoring import METRICS, Matches, ObjectTable, precision_recall, side_by_side

_CROPS, _CROP_SIDE = 12, 200
_CURVE_POINTS = 200
_FALLBACK_THRESHOLD = 0.5  # where no detection is right
_MISSED, _FALSE, _DETECTED = (255, 200, 0), (255, 60, 60), (60, 200, 255)


def write_report(
    path: Path, title: str, runs: Mapping[str, tuple[Matches, dict[str, Any]]]
) -> None:
    """Write the page for each run's matches and their `score`. Several are compared at its top."""
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    template = resources.files(__package__).joinpath("report.html").read_text("utf-8")
    page = environment.from_string(template).render(
        seal=BLANK_SEAL,
        title=title,
        runs=[(name, *_sections(*run)) for name, run in runs.items()],
        comparison=side_by_side({name: scores for name, (_, scores) in runs.items()}),
        metrics=METRICS,
        directed_aspect=analysis.DIRECTED_ASPECT,
        infinity=math.inf,
    )
    write_output(path, page.encode(errors="replace"))


def _sections(matches: Matches, scores: dict[str, Any]) -> tuple[Any, ...]:
    """What the page shows of one run, in the order in which its template unpacks them."""
    threshold = analysis.best_threshold(matches)
    threshold = _FALLBACK_THRESHOLD if threshold is None else threshold
    mistakes, shapes = analysis.mistakes(matches, threshold), analysis.Shapes(matches)
    angles = shapes.angle_errors()
    counts = np.histogram(angles, analysis.ANGLE_ERROR_BINS)[0].tolist()
    edges = itertools.pairwise(analysis.ANGLE_ERROR_BINS)
    angle_bins = [
        analysis.Bin(low, high, count, 100 * count / len(angles) if count else None)
        for (low, high), count in zip(edges, counts, strict=True)
    ]
    return (
        *(scores, threshold, _classes(matches, scores)),
        _confusion(mistakes.confusion, matches.classes),
        {measure: shapes.ap_by(measure) for measure in analysis.BINS},
        *(angle_bins, np.median(angles) if len(angles) else None),
        *(mistakes, _crops(matches, mistakes, threshold)),
    )


def _classes(matches: Matches, scores: dict[str, Any]) -> list[dict[str, Any]]:
    rows, outcomes = [], matches.outcomes()
    for label, ranked, objects in matches.by_class():
        precision, recall = precision_recall(ranked, *outcomes, objects)
        # The first and last point at each step of recall draw the whole saw tooth.
        steps = np.flatnonzero(np.diff(np.ceil(recall * _CURVE_POINTS), prepend=-1, append=-1))
        shown = np.union1d(steps[:-1], steps[1:] - 1)
        curve = list(zip(recall[shown], precision[shown], strict=True))
        curve = [(0.0, curve[0][1]), *curve] if curve else []
        name = matches.classes[label]
        rows.append(
            {
                "name": name,
                "objects": objects,
                "scores": scores["classes"][name],
                "point": analysis.best_point(matches, ranked, objects),
                "curve": " ".join(f"{100 * x:.1f},{100 - 100 * y:.1f}" for x, y in curve),
            }
        )
    return rows


def _confusion(counts: np.ndarray, classes: tuple[str, ...]) -> dict[str, Any]:
    used = np.append(np.flatnonzero((counts + counts.T).any(0)[:-1]), len(classes))
    return {"names": [classes[i] for i in used[:-1]], "rows": counts[np.ix_(used, used)].tolist()}


def _varied(indices: np.ndarray, objects: ObjectTable) -> list[int]:
    """The first of `indices`, taking at most two of a class and an image while there are others."""
    of_class, in_image, rounds = Counter[int](), Counter[int](), []
    for label, image in zip(objects.classes[indices], objects.images[indices], strict=True):
        rounds.append((in_image[image] // 2, of_class[label] // 2))
        of_class[label] += 1
        in_image[image] += 1
    return [indices[i] for i in sorted(range(len(rounds)), key=rounds.__getitem__)[:_CROPS]]


def _crops(
    matches: Matches, mistakes: analysis.Mistakes, threshold: float
) -> dict[str, list[dict[str, Any]]]:
    """Each image is decoded once, and only one is held at a time."""
    crops: dict[str, list[dict[str, Any]]] = {"missed": [], "alarms": []}
    jobs = []
    for kind, objects, colour in (
        ("missed", matches.truths, _MISSED),
        ("alarms", matches.found, _FALSE),
    ):
        for i in _varied(getattr(mistakes, kind), objects):
            scene = matches.scenes[objects.images[i]]
            crop = {"name": matches.classes[objects.classes[i]], "image": scene.name}
            if kind == "alarms":
                crop |= {"score": matches.scores[i], "iou": matches.iou[i]}
            crops[kind].append(crop)
            if scene.has_image:
                jobs.append((objects.images[i], objects.quads[i], colour, crop))
    for image, group in itertools.groupby(sorted(jobs, key=lambda job: job[0]), lambda job: job[0]):
        scene = matches.scenes[image]
        kept = matches.found.quads[(matches.found.images == image) & (matches.scores >= threshold)]
        with suppress(ImageError):  # the caption stands without its picture
            raster = open_raster(scene.image)
            for _, quad, colour, crop in group:
                layers = [(scene.quads, WHITE, 1), (kept, _DETECTED, 1), (quad[None], colour, 2)]
                crop["jpeg"] = _crop(raster, quad, layers)
    return crops


def _crop(raster: Raster, quad: np.ndarray, layers: list[Any]) -> str:
    extent = max(48.0, 2 * float(np.ptp(quad, axis=0).max()))
    extent = min(extent, 2.0 * max(raster.height, raster.width))
    corner, scale = quad.mean(0) - extent / 2, _CROP_SIDE / extent
    pixels = picture(raster, scale, corner, _CROP_SIDE)
    for quads, colour, thickness in layers:
        outline(pixels, (quads - corner) * scale, colour, thickness)
    return base64.b64encode(cv2.imencode(".jpg", pixels[..., ::-1])[1].tobytes()).decode()
