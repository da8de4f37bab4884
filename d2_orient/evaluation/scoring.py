"""Average precision by DOTA's Task 1 protocol: whole images, exact IoU, no cap and no floor."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from .. import geometry
from ..data.records import Scene

METRICS = ("AP50_voc07", "AP50_voc12", "AP75_voc12", "AP50_95_voc12")

_THRESHOLDS = np.arange(50, 100, 5) / 100


class Found(NamedTuple):
    """One image's detections."""

    quads: np.ndarray  # [M, 4, 2]
    scores: np.ndarray  # [M]
    classes: np.ndarray  # [M]


NOTHING = Found(np.zeros((0, 4, 2)), np.zeros(0), np.zeros(0, np.int64))


def best_truths(found: Found, scene: Scene) -> tuple[np.ndarray, np.ndarray]:
    """For each detection, the IoU and index of the truth of its class that it overlaps most."""
    ours, theirs = torch.from_numpy(found.quads), torch.from_numpy(scene.quads)
    i, j = (index.numpy() for index in geometry.touching_pairs(ours, theirs))
    same = found.classes[i] == scene.classes[j]
    i, j = i[same], j[same]
    pair_iou = geometry.aligned_polygon_iou(ours[i], theirs[j]).numpy()
    # Rounding must not lift an IoU of exactly one half over the threshold, nor break a tie.
    pair_iou = pair_iou.round(12)
    order = np.lexsort((-pair_iou, i))
    best = order[np.unique(i[order], return_index=True)[1]]
    iou, truth = np.zeros(len(ours)), np.full(len(ours), -1)
    iou[i[best]], truth[i[best]] = pair_iou[best], j[best]
    return iou, truth


def precision_recall(
    hit: np.ndarray, truth: np.ndarray, difficult: np.ndarray, objects: int
) -> tuple[np.ndarray, np.ndarray]:
    """The curve of detections sorted best first. Only the first to hit an object is right."""
    right = np.zeros(len(hit), bool)
    hits = hit.nonzero()[0]
    right[hits[np.unique(truth[hits], return_index=True)[1]]] = True
    found = right[~(hit & difficult)].cumsum()
    return found / np.arange(1, len(found) + 1), found / objects


def _envelope(precision: np.ndarray) -> np.ndarray:
    return np.maximum.accumulate(precision[::-1])[::-1]


def voc07(precision: np.ndarray, recall: np.ndarray) -> float:
    """Eleven-point AP, on the official grid with its rounding: 3/10 does not reach its 0.3."""
    reached = recall.searchsorted(np.arange(0, 1.1, 0.1))
    return float(np.append(_envelope(precision), 0)[reached].mean())


def voc12(precision: np.ndarray, recall: np.ndarray) -> float:
    """The area under the whole curve."""
    return float((_envelope(precision) * np.diff(recall, prepend=0)).sum())


def score(
    scenes: Sequence[Scene], found: Mapping[str, Found], classes: Sequence[str]
) -> dict[str, Any]:
    """`METRICS` in percent, as means and under ``"classes"``, for detections keyed by image path.

    Classes without a scored object are left out. Equal scores go by image name, then as given.
    """
    rows, offset = [], 0
    for scene in sorted(scenes, key=lambda scene: scene.name):
        detections = found.get(str(scene.image), NOTHING)
        iou, truth = best_truths(detections, scene)
        difficult = np.append(scene.difficult != 0, False)[truth]
        rows.append((detections.scores, detections.classes, iou, truth + offset, difficult))
        offset += len(scene.quads)
    scores, labels, iou, truth, difficult = map(np.concatenate, zip(*rows, strict=True))
    scored = np.concatenate([scene.classes[scene.difficult == 0] for scene in scenes])
    order = np.argsort(-scores, kind="stable")
    by_class = {}
    for label, objects in zip(*np.unique(scored, return_counts=True), strict=True):
        own = order[labels[order] == label]
        curves = [
            precision_recall(iou[own] > t, truth[own], difficult[own], objects) for t in _THRESHOLDS
        ]
        areas = [voc12(*curve) for curve in curves]
        values = voc07(*curves[0]), areas[0], areas[5], sum(areas) / len(areas)
        by_class[classes[label]] = {key: 100 * ap for key, ap in zip(METRICS, values, strict=True)}
    means = {
        key: sum(row[key] for row in by_class.values()) / len(by_class)
        for key in METRICS
        if by_class
    }
    counts = {"images": len(scenes), "objects": len(scored), "difficult": offset - len(scored)}
    return means | {"classes": by_class} | counts
