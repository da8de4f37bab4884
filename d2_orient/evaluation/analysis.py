"""Where a detector's errors lie: thresholds, confusions, and AP by the shape of the objects."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from .. import geometry
from .scoring import Matches, ObjectTable, PolygonDetections, best_truths, precision_recall, voc12

BINS = {
    "aspect": (1, 2, 3, 5, 8, math.inf),
    "size": (0, 16, 32, 64, 128, math.inf),
    "angle": (0, 15, 30, 45, 60, 75, 90),
}
ANGLE_ERROR_BINS = (0, 1, 2, 5, 10, 20, 45, 90)
DIRECTED_ASPECT = 1.2  # a squarer box has no clear direction
_ENOUGH_FOR_A_THRESHOLD = 20  # objects of a class
_ENOUGH_TO_TRUST, _USUAL_THRESHOLD = 100, 0.4  # objects in all, and what fewer are drawn towards


class OperatingPoint(NamedTuple):
    """What keeping the scores from `threshold` up gives."""

    threshold: float
    precision: float
    recall: float
    f1: float


def best_point(matches: Matches, ranked: np.ndarray, objects: int) -> OperatingPoint | None:
    """The threshold with the best F1 over these detections, if any of them is right."""
    right, counted = matches.outcomes()
    precision, recall = precision_recall(ranked, right, counted, max(1, objects))
    if not recall.any():
        return None
    scores = matches.scores[ranked[counted[ranked]]]
    f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-12)
    best = int((f1 * (np.diff(scores, append=-math.inf) < 0)).argmax())  # never within a tie
    # Halfway to the next score down is the safest place for new images.
    below = scores[best + 1] if best + 1 < len(scores) else min(0.0, scores[best])
    values = (scores[best] + below) / 2, precision[best], recall[best], f1[best]
    return OperatingPoint(*map(float, values))


def best_threshold(matches: Matches) -> float | None:
    """The one threshold with the best F1 over all classes."""
    point = best_point(matches, matches.ranking, int((~matches.difficult).sum()))
    return None if point is None else point.threshold


class Thresholds(NamedTuple):
    """The scores with the best F1."""

    overall: float
    by_class: list[float]  # 0 for a class with too few objects to tell

    def passed(self, found: PolygonDetections) -> np.ndarray:
        """Which detections reach the threshold of their class."""
        own = np.array(self.by_class)[found.classes] if self.by_class else 0
        return found.scores >= np.where(own, own, self.overall)

    @classmethod
    def mean(cls, sets: Sequence["Thresholds"]) -> "Thresholds":
        """Over several data sets, for each class over those that tell."""
        each = np.array([own.by_class for own in sets])
        means = each.sum(0) / np.count_nonzero(each, axis=0).clip(min=1)
        return cls(float(np.mean([own.overall for own in sets])), means.tolist())


def best_thresholds(matches: Matches) -> Thresholds | None:
    """Over all classes and for each, if any detection is right."""
    by_class = [0.0] * len(matches.classes)
    for label, ranked, objects in matches.by_class():
        if objects >= _ENOUGH_FOR_A_THRESHOLD and (point := best_point(matches, ranked, objects)):
            by_class[label] = point.threshold
    if (overall := best_threshold(matches)) is None:
        return None
    # The best threshold on a few objects is mostly chance, and can lose most objects elsewhere.
    trust = min(1.0, int((~matches.difficult).sum()) / _ENOUGH_TO_TRUST)
    return Thresholds(trust * overall + (1 - trust) * _USUAL_THRESHOLD, by_class)


class Mistakes(NamedTuple):
    """What goes wrong at one threshold."""

    confusion: np.ndarray  # [C + 1, C + 1] truths by detections; the last of each is "nothing"
    missed: np.ndarray  # truths, largest first
    alarms: np.ndarray  # false detections, best first


def mistakes(matches: Matches, threshold: float) -> Mistakes:
    """A false detection on a missed object of another class counts as one confusion."""
    right, counted = matches.outcomes()
    kept, count = counted & (matches.scores >= threshold), len(matches.classes)
    unfound = ~matches.difficult
    unfound[matches.truth[kept & right]] = False
    missed, false = np.flatnonzero(unfound), np.flatnonzero(kept & ~right)

    def classless(objects: ObjectTable) -> ObjectTable:
        return objects._replace(classes=np.zeros_like(objects.classes))

    alarms, misses = matches.found.take(false), matches.truths.take(missed)
    iou, partner = best_truths(classless(alarms), classless(misses))
    order = np.argsort(-matches.scores[false], kind="stable")
    other_class = np.append(misses.classes, -1)[partner] != alarms.classes
    hits = order[((iou > 0.5) & other_class)[order]]
    hits = hits[np.unique(partner[hits], return_index=True)[1]]
    confusion = np.zeros((count + 1, count + 1), np.int64)
    correct = matches.found.classes[kept & right]
    for truths, detections in (
        (correct, correct),
        (misses.classes[partner[hits]], alarms.classes[hits]),
        (np.delete(misses.classes, partner[hits]), count),
        (count, np.delete(alarms.classes, hits)),
    ):
        np.add.at(confusion, (np.asarray(truths), np.asarray(detections)), 1)
    areas = geometry.signed_area(torch.from_numpy(misses.quads)).abs().numpy()
    return Mistakes(confusion, missed[np.argsort(-areas, kind="stable")], false[order])


class Bin(NamedTuple):
    """The objects whose measure is from `low` up to `high`."""

    low: float
    high: float
    objects: int
    value: float | None


def ap50_among(matches: Matches, truths: np.ndarray, found: np.ndarray) -> tuple[int, float | None]:
    """How many of the marked `truths` count, and the mean VOC12 AP50 over them.

    As in COCO's size classes, a detection counts only if its truth or, without one, the detection
    itself is marked.
    """
    skipped = matches.difficult | ~truths
    right, counted = matches.outcomes(skipped=skipped)
    counted &= (matches.iou > 0.5) | found
    areas = [
        100 * voc12(*precision_recall(ranked, right, counted, objects))
        for _, ranked, objects in matches.by_class(skipped)
    ]
    return int((~skipped).sum()), float(np.mean(areas)) if areas else None


class Shapes:
    """The boxes of all truths and detections, and what can be told from them."""

    def __init__(self, matches: Matches) -> None:
        self.matches = matches
        self.truths, self.found = (
            geometry.polygons_to_boxes(torch.from_numpy(objects.quads)).numpy()
            for objects in (matches.truths, matches.found)
        )

    def ap_by(self, measure: str) -> list[Bin]:
        """`ap50_among` the objects in each of the measure's `BINS`."""
        truths, found = (_bin_numbers(boxes, measure) for boxes in (self.truths, self.found))
        return [
            Bin(low, high, *ap50_among(self.matches, truths == number, found == number))
            for number, (low, high) in enumerate(itertools.pairwise(BINS[measure]))
        ]

    def angle_errors(self) -> np.ndarray:
        """Degrees between the long axes of each right detection and its truth, if that has one."""
        right, _ = self.matches.outcomes()
        truths, found = self.truths[self.matches.truth[right]], self.found[right]
        errors = abs((found[:, 4] - truths[:, 4] + 90) % 180 - 90)
        return errors[truths[:, 2] >= DIRECTED_ASPECT * truths[:, 3]]


def _bin_numbers(boxes: np.ndarray, measure: str) -> np.ndarray:
    length, width, angle = boxes[:, 2:].T
    values = {
        "aspect": length / np.maximum(width, 1e-9),
        "size": np.sqrt(length * width),
        "angle": abs(angle),
    }[measure]
    return np.digitize(values.round(6), BINS[measure][1:-1])
