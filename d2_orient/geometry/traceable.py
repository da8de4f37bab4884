"""What the compiled kernels do, in whole tensors, so that an export can trace it."""

from typing import Any

import torch
from torch import Tensor

from .boxes import boxes_to_polygons
from .overlap import aligned_iou
from .polygons import envelopes

_COLUMNS = 4096  # of a px each; boxes beyond them share the last one
_ROUNDS = 16  # the longest chain of boxes, each suppressing the next, that is followed


def overlapping_pairs(boxes: Tensor, groups: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Pairs of one group whose envelopes overlap, the earlier box first, and their IoUs.

    In a sweep from left to right, each box meets those that start before it ends.
    """
    count = boxes.shape[0]
    left, top, right, bottom = envelopes(boxes_to_polygons(boxes)).unbind(1)
    order, places = left.topk(count, largest=False).indices, torch.arange(count)
    start, end = (x.gather(0, order).long().clamp(0, _COLUMNS - 1) for x in (left, right))
    started = _counts(start, _COLUMNS).cumsum(0)
    met = (started.gather(0, end) - places - 1).clamp(min=0)
    ends = met.cumsum(0)
    total: Any = met.sum().item()  # int() would make it a constant
    torch._check(total >= 0)
    first = _counts(ends, total + 1).cumsum(0)[:-1]
    second = torch.arange(total) + (places + 1 + met - ends).gather(0, first)
    # Moved apart by group, the boxes need one test for both.
    top, bottom = ((y + 2 * _COLUMNS * groups).gather(0, order) for y in (top - 1, bottom + 1))
    near = (top.gather(0, first) < bottom.gather(0, second)) & (
        top.gather(0, second) < bottom.gather(0, first)
    )
    chosen = near.nonzero()[:, 0]
    i, j = (order.gather(0, side.gather(0, chosen)) for side in (first, second))
    i, j = i.minimum(j), i.maximum(j)
    return i, j, aligned_iou(boxes.index_select(0, j), boxes.index_select(0, i))


def _counts(values: Tensor, size: int) -> Tensor:
    return values.new_zeros(size).scatter_add(0, values, torch.ones_like(values))


def keepers(boxes: Tensor, classes: Tensor, threshold: float) -> tuple[Tensor, Tensor]:
    """Greedy NMS over boxes that are best first: each one's keeper, and its IoU with that."""
    columns = overlapping_pairs(boxes, classes)
    close = (columns[2] > threshold).nonzero()[:, 0]
    better, worse, ious = (column.gather(0, close) for column in columns)
    owner = places = torch.arange(boxes.shape[0])
    for _ in range(_ROUNDS):
        claims = better.where(owner.gather(0, better) == better, worse)
        owner = places.scatter_reduce(0, worse, claims, "amin")
    own = ious * (owner.gather(0, worse) == better)
    return owner, (owner == places).float().scatter_add(0, worse, own)
