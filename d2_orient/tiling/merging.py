"""From each window's detections to the scene's."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .. import geometry
from .windows import Window

_BORDER = 2.0  # px from a window's edge within which a box may have been cut off
_CUT_RANK = 0.5  # in merging, such a box competes with this share of its score


class Detections(NamedTuple):
    """``Tensor[N, 5]`` boxes with their scores and class indices."""

    boxes: Tensor
    scores: Tensor
    classes: Tensor

    def take(self, index: Tensor | slice) -> "Detections":
        """The rows at `index`."""
        return Detections(*(column[index] for column in self))

    def stretched(self, x: float, y: float) -> "Detections":
        """The same objects in an image resized by these factors."""
        if x == y == 1:
            return self
        corners = geometry.boxes_to_polygons(self.boxes.double())
        boxes = geometry.polygons_to_boxes(corners * corners.new_tensor([x, y]))
        return self._replace(boxes=geometry.canonical(boxes.float()))


def place_in_scene(
    found: Detections, window: Window, height: int, width: int, overlap: int
) -> tuple[Detections, Tensor]:
    """Move a window's detections to scene pixels, and rank them for `merge`.

    A box on an inner edge of the window may be a piece of an object. It is dropped if it lies
    within the overlap, where the next window sees more of it, and otherwise ranked down.
    """
    inner = [window.x0 > 0, window.y0 > 0, window.x1 < width, window.y1 < height]
    if not any(inner):
        return found, found.scores
    boxes = found.boxes + found.boxes.new_tensor([window.x0, window.y0, 0, 0, 0])
    bounds = geometry.envelopes(geometry.boxes_to_polygons(boxes))
    edges, inward = boxes.new_tensor(window), boxes.new_tensor([1, 1, -1, -1])
    cut = ((bounds - edges) * inward < _BORDER) & torch.tensor(inner, device=boxes.device)
    in_overlap = (bounds.roll(2, 1) - edges) * inward < overlap - 2 * _BORDER
    keep = ~(cut & in_overlap).any(1)
    rank = torch.where(cut.any(1), _CUT_RANK, 1) * found.scores
    return found._replace(boxes=boxes).take(keep), rank[keep]


def merge(parts: Sequence[tuple[Detections, Tensor]], threshold: float) -> Detections:
    """One set of detections, best first, from the ranked ones of all windows and scales."""
    if len(parts) == 1:
        return parts[0][0]
    found = Detections(*map(torch.cat, zip(*(part for part, _ in parts), strict=True)))
    ranks = torch.cat([rank for _, rank in parts])
    kept = geometry.nms(found.boxes, ranks, threshold, found.classes)
    return found.take(kept[found.scores[kept].argsort(descending=True, stable=True)])
