"""From each window's detections to the scene's: one box an object, whole across seams."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from .. import geometry
from .detections import Detections
from .windows import Window

_BORDER = 2.0  # px from a window's edge within which a box may have been cut off
_CUT_RANK = 0.5  # in merging, such a box competes with this share of its score
_SAME_FOOTPRINT = 0.5  # IoU of two boxes, within the strip that their windows share
_CREDIBLE = 0.3  # a box extends or replaces another only with this share of its score
_INWARD = np.array([1, 1, -1, -1])

Ranked = tuple[Detections, Tensor]


def stitch(found: Mapping[Window, Detections], height: int, width: int, overlap: int) -> Ranked:
    """Move each window's detections to scene pixels, join pieces, and rank all for `merge`.

    A box on an inner edge of its window may be a piece of an object. It is dropped if it lies
    within the overlap, where the next window sees more of it, and otherwise ranked down.
    """
    whole = Detections.of(found.values())
    windows = np.array(list(found), float).reshape(-1, 4)
    owners = np.repeat(np.arange(len(found)), [len(part.scores) for part in found.values()])
    whole.boxes[:, :2] += torch.from_numpy(windows[owners, :2])
    # No object is cut by the scene's own edge.
    windows = np.where(windows == (0, 0, width, height), -1e9 * _INWARD, windows)
    if abs(windows).min(initial=math.inf) == 1e9:
        return whole, whole.scores
    bounds = geometry.envelopes(geometry.boxes_to_polygons(whole.boxes)).numpy()
    edges = windows[owners]
    cut = (bounds - edges) * _INWARD < _BORDER
    in_overlap = (np.roll(bounds, 2, 1) - edges) * _INWARD < overlap - 2 * _BORDER
    keep = ~(cut & in_overlap).any(1)
    rank = (torch.from_numpy(np.where(cut.any(1), _CUT_RANK, 1)).float() * whole.scores)[keep]
    return _joined(whole.take(torch.from_numpy(keep)), rank, bounds[keep], owners[keep], windows)


def _beyond(bounds: np.ndarray, windows: np.ndarray) -> np.ndarray:
    return ((bounds - windows) * _INWARD < -_BORDER).any(-1)


def _touching(bounds: np.ndarray, window: np.ndarray) -> np.ndarray:
    return np.all((bounds[:, :2] < window[2:]) & (bounds[:, 2:] > window[:2]), axis=1)


def _seam_pairs(
    found: Detections, bounds: np.ndarray, owners: np.ndarray, windows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of boxes from two windows, of which the first runs out of the second's window.

    Both windows see the strip that they share, so one object leaves the same footprint there in
    both. Neighbours do not, however close and slender they are.
    """
    starts = owners.searchsorted(np.arange(len(windows) + 1))
    pairs = [np.zeros((2, 0), np.int64)]
    occupied = np.unique(owners)
    for a in occupied:
        own = bounds[starts[a] : starts[a + 1]]
        for b in occupied[_touching(windows[occupied], windows[a]) & (occupied != a)]:
            first = starts[a] + np.flatnonzero(
                _touching(own, windows[b]) & _beyond(own, windows[b])
            )
            if len(first):
                theirs = bounds[starts[b] : starts[b + 1]]
                second = starts[b] + np.flatnonzero(_touching(theirs, windows[a]))
                rows, columns, _ = geometry.sparse_iou(found.boxes[first], found.boxes[second])
                pairs.append(np.stack([first[rows.numpy()], second[columns.numpy()]]))
    both, classes = np.concatenate(pairs, 1), found.classes.numpy()
    i, j = both[:, classes[both[0]] == classes[both[1]]]
    frames = np.stack([windows[owners[i]], windows[owners[j]]])
    low = np.maximum(frames[..., :2].max(0), np.minimum(bounds[i], bounds[j])[:, :2])
    high = np.minimum(frames[..., 2:].min(0), np.maximum(bounds[i], bounds[j])[:, 2:])
    strip = torch.from_numpy(np.column_stack([(low + high) / 2, high - low, np.zeros(len(i))]))
    boxes = found.boxes[i].double(), found.boxes[j].double()
    polygons = [geometry.boxes_to_polygons(box) for box in boxes]
    seen = torch.stack([geometry.intersection_with_box(polygon, strip) for polygon in polygons])
    shared = geometry.intersection_with_box(polygons[0], boxes[1]).minimum(seen.amin(0))
    same = (shared > _SAME_FOOTPRINT * (seen.sum(0) - shared)).numpy()
    return i[same], j[same]


def _joined(
    found: Detections, rank: Tensor, bounds: np.ndarray, owners: np.ndarray, windows: np.ndarray
) -> Ranked:
    """Of two sightings of an object, keep that of a window which saw it all, or join them."""
    i, j = _seam_pairs(found, bounds, owners, windows)
    scores = found.scores.numpy()
    credible = scores[i] > _CREDIBLE * scores[j]
    pieces = _beyond(bounds[j], windows[owners[i]])
    keep = np.ones(len(scores), bool)
    keep[j[credible & ~pieces]] = False
    joins = pieces & credible & (scores[j] > _CREDIBLE * scores[i])
    for group in _groups(i[joins], j[joins]):
        corners = geometry.boxes_to_polygons(found.boxes[group].double()).view(1, -1, 2)
        found.boxes[group[0]] = geometry.polygons_to_boxes(corners)[0].float()
        rank[group[0]] = found.scores[group[0]] = found.scores[group].max()
        keep[group] = False
        keep[group[0]] = True
    return found.take(torch.from_numpy(keep)), rank[keep]


def _groups(first: np.ndarray, second: np.ndarray) -> list[list[int]]:
    """The sets that these pairs link together."""
    group_of: dict[int, set[int]] = {}
    for a, b in zip(first.tolist(), second.tolist(), strict=True):
        union = group_of.get(a, {a}) | group_of.get(b, {b})
        group_of |= dict.fromkeys(union, union)
    return [sorted(group) for member, group in group_of.items() if member == min(group)]


def merge(parts: Sequence[Ranked], threshold: float, voting: bool = False) -> Detections:
    """One set of detections, best first, from the ranked ones of all scales.

    With `voting`, the sightings of one object are averaged.
    """
    found = Detections.of(part for part, _ in parts)
    ranks = torch.cat([rank for _, rank in parts])
    if voting:
        kept, boxes = geometry.nms_with_voting(found.boxes, ranks, threshold, found.classes)
        return found.take(kept)._replace(boxes=boxes).best_first()
    return found.take(geometry.nms(found.boxes, ranks, threshold, found.classes)).best_first()


def fuse(views: Sequence[Detections], threshold: float) -> Detections:
    """One set from several views of a scene. Boxes are averaged; a miss counts as score 0."""
    found = Detections.of(views)
    kept, boxes, sums = geometry.nms_with_sums(found.boxes, found.scores, threshold, found.classes)
    scores = (sums / len(views)).minimum(found.scores[kept])
    fused = Detections(boxes, scores, found.classes[kept])
    if found.fronts is not None:  # the views vote on these too
        rows, columns, iou = geometry.sparse_iou(found.boxes[kept], found.boxes)
        voices = (
            found.scores[columns] * (iou > 0.5) * (fused.classes[rows] == found.classes[columns])
        )
        votes = found.fronts[columns] * voices[:, None]
        fused = fused._replace(fronts=votes.new_zeros(len(kept), 2).index_add(0, rows, votes))
    return fused.best_first()
