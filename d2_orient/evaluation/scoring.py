"""Average precision by DOTA's Task 1 protocol: whole images, exact IoU, no cap and no floor."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.structures import Instances

from .. import geometry
from ..data.fronts import face_all_ways, fronts_of
from ..data.records import Scene
from ..data.summary import table

METRICS = ("AP50_voc07", "AP50_voc12", "AP75_voc12", "AP50_95_voc12")

_THRESHOLDS = np.arange(50, 100, 5) / 100


class PolygonDetections(NamedTuple):
    """One image's detections."""

    quads: np.ndarray  # [M, 4, 2]
    scores: np.ndarray  # [M]
    classes: np.ndarray  # [M]

    @classmethod
    def of(cls, instances: Instances) -> "PolygonDetections":
        """Those of a model's output."""
        instances = instances.to("cpu")
        quads = instances.get_fields().get("pred_quads")
        if quads is None:
            quads = geometry.boxes_to_polygons(instances.pred_boxes.tensor.double())
        if instances.has("pred_headings"):
            quads = geometry.front_first(quads, instances.pred_headings)
        columns = quads, instances.scores.double(), instances.pred_classes
        return cls(*(column.detach().numpy() for column in columns))

    def take(self, index: np.ndarray) -> "PolygonDetections":
        """The rows at `index`."""
        return PolygonDetections(*(column[index] for column in self))

    def labelled_in(self, scene: Scene) -> "PolygonDetections":
        """Those that a scene's labels cover, by class and place. Others are not right or wrong."""
        found = self.take(scene.area.holds(self.quads.mean(1))) if scene.area else self
        return found.take(~np.isin(found.classes, scene.unlabelled)) if scene.unlabelled else found


NOTHING = PolygonDetections(np.zeros((0, 4, 2)), np.zeros(0), np.zeros(0, np.int64))


class ObjectTable(NamedTuple):
    """The truths or the detections of many images."""

    quads: np.ndarray  # [N, 4, 2]
    classes: np.ndarray  # [N]
    images: np.ndarray  # [N], rising

    @classmethod
    def of(cls, parts: Sequence[Scene | PolygonDetections]) -> "ObjectTable":
        """Those of each image in turn."""
        images = np.repeat(np.arange(len(parts)), [len(part.quads) for part in parts])
        quads = np.concatenate([part.quads for part in parts])
        return cls(quads, np.concatenate([part.classes for part in parts]), images)

    def take(self, index: np.ndarray) -> "ObjectTable":
        """The rows at `index`."""
        return ObjectTable(*(column[index] for column in self))


def best_truths(found: ObjectTable, truths: ObjectTable) -> tuple[np.ndarray, np.ndarray]:
    """For each detection, the IoU and index of the truth of its class that it overlaps most."""
    ours, theirs = torch.from_numpy(found.quads), torch.from_numpy(truths.quads)
    images = np.intersect1d(found.images, truths.images)
    spans = [x.images.searchsorted(images, s) for x in (found, truths) for s in ("left", "right")]
    pairs = [np.zeros((2, 0), np.int64)]
    for a, a_end, b, b_end in zip(*spans, strict=True):
        i, j = geometry.touching_pairs(ours[a:a_end], theirs[b:b_end])
        pairs.append(np.stack([i.numpy() + a, j.numpy() + b]))
    both = np.concatenate(pairs, 1)
    rows, columns = both[:, found.classes[both[0]] == truths.classes[both[1]]]
    # Rounding must not lift an IoU of exactly one half over the threshold, nor break a tie.
    pair_iou = geometry.aligned_polygon_iou(ours[rows], theirs[columns]).numpy().round(12)
    iou, truth = np.zeros(len(ours)), np.full(len(ours), -1)
    np.maximum.at(iou, rows, pair_iou)
    best = np.flatnonzero(pair_iou == iou[rows])
    best = best[np.diff(rows[best], prepend=-1) > 0]
    truth[rows[best]] = columns[best]
    return iou, truth


class Matches:
    """Every detection of a set of scenes, beside the truth that it overlaps most."""

    def __init__(
        self,
        scenes: Sequence[Scene],
        found: Mapping[str, PolygonDetections],
        classes: Sequence[str],
    ) -> None:
        """`found` is keyed by image path."""
        self.classes = tuple(classes)
        self.scenes = sorted(scenes, key=lambda scene: scene.name)
        parts = [found.get(str(s.image), NOTHING).labelled_in(s) for s in self.scenes]
        self.truths, self.found = ObjectTable.of(self.scenes), ObjectTable.of(parts)
        self.difficult = np.concatenate([scene.difficult != 0 for scene in self.scenes])
        self.scores = np.concatenate([part.scores for part in parts])
        self.iou, self.truth = best_truths(self.found, self.truths)
        # Equal scores go by image name, then as given.
        self.ranking = np.argsort(-self.scores, kind="stable")

    def outcomes(
        self, threshold: float = 0.5, skipped: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Which detections are right, and which count: not those that hit a `skipped` truth.

        Only the first to hit an object is right. The difficult truths are skipped by default.
        """
        hit = self.iou > threshold
        hits = self.ranking[hit[self.ranking]]
        first = np.full(len(self.difficult), len(hits))
        np.minimum.at(first, self.truth[hits], np.arange(len(hits)))
        right = np.zeros(len(hit), bool)
        right[hits[first[first < len(hits)]]] = True
        counted = ~(
            hit & np.append(self.difficult if skipped is None else skipped, False)[self.truth]
        )
        return right & counted, counted

    def by_class(self, skipped: np.ndarray | None = None) -> Iterator[tuple[int, np.ndarray, int]]:
        """For each class with scored objects: its index, its ranked detections and that count."""
        scored = self.truths.classes[~(self.difficult if skipped is None else skipped)]
        ranked = self.found.classes[self.ranking]
        for label, objects in zip(*np.unique(scored, return_counts=True), strict=True):
            yield int(label), self.ranking[ranked == label], int(objects)


def precision_recall(
    ranked: np.ndarray, right: np.ndarray, counted: np.ndarray, objects: int
) -> tuple[np.ndarray, np.ndarray]:
    """The curve of the `ranked` detections, for these `Matches.outcomes`."""
    found = right[ranked[counted[ranked]]].cumsum()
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


def score(matches: Matches) -> dict[str, Any]:
    """`METRICS` in percent, as means and under ``"classes"``.

    Classes without a scored object are left out.
    """
    outcomes, by_class = [matches.outcomes(threshold) for threshold in _THRESHOLDS], {}
    for label, ranked, objects in matches.by_class():
        curves = [precision_recall(ranked, *outcome, objects) for outcome in outcomes]
        areas = [voc12(*curve) for curve in curves]
        values = voc07(*curves[0]), areas[0], areas[5], sum(areas) / len(areas)
        by_class[matches.classes[label]] = {
            key: 100 * ap for key, ap in zip(METRICS, values, strict=True)
        }
    means = {
        key: sum(row[key] for row in by_class.values()) / len(by_class)
        for key in METRICS
        if by_class
    }
    objects = int((~matches.difficult).sum())
    difficult = sum(np.count_nonzero(s.without_ignored().difficult) for s in matches.scenes)
    counts = {"images": len(matches.scenes), "objects": objects, "difficult": int(difficult)}
    headings = heading_scores(matches)
    return means | {"classes": by_class} | counts | ({"heading": headings} if headings else {})


def heading_scores(matches: Matches) -> dict[str, dict[str, float]]:
    """For each class in which both sides' corners start at the front, how often they agree.

    That is the percent of the ``matched`` detections whose heading is ``within_45`` degrees.
    """
    found, right = matches.found, matches.outcomes()[0]
    headed = np.concatenate([np.isin(scene.classes, scene.headed) for scene in matches.scenes])
    pairs = np.flatnonzero(right)[headed[matches.truth[right]]]
    ours, theirs = (
        fronts_of(quads) @ (1, 1j)
        for quads in (found.quads[pairs], matches.truths.quads[matches.truth[pairs]])
    )
    agree, scores = abs(np.angle(ours * theirs.conj(), deg=True)) <= 45, {}
    for label in np.unique(found.classes[pairs]):
        if face_all_ways(found.quads[found.classes == label]):
            own = agree[found.classes[pairs] == label]
            scores[matches.classes[label]] = {"within_45": 100 * own.mean(), "matched": len(own)}
    return scores


def describe(name: str, scores: dict[str, Any]) -> str:
    """A `score` result as a table."""
    title = (
        f"{name}: {scores['images']} images, {scores['objects']} objects scored, "
        f"{scores['difficult']} difficult ones not counted"
    )
    if not scores["classes"]:
        return title
    rows = [*scores["classes"].items(), ("mean", scores)]
    cells = [[label, *(f"{row[key]:.2f}" for key in METRICS)] for label, row in rows]
    text = f"{title}\n{table([['', *METRICS], *cells])}"
    headings = [f"{c} {row['within_45']:.1f}%" for c, row in scores.get("heading", {}).items()]
    return f"{text}\nHeading within 45 degrees: {', '.join(headings)}" if headings else text


def side_by_side(runs: Mapping[str, dict[str, Any]]) -> list[list[str]]:
    """A heading, each class's AP50 and then the means, with a column for each `score` result."""
    rows = [["AP50_voc12", *runs]]
    for name in next(iter(runs.values()))["classes"]:
        rows.append([name, *(f"{s['classes'][name]['AP50_voc12']:.2f}" for s in runs.values())])
    for key in METRICS if rows[1:] else ():
        rows.append([f"mean {key}", *(f"{scores[key]:.2f}" for scores in runs.values())])
    return rows
