"""Rotated non-maximum suppression."""

import torch
from torch import Tensor

from . import kernels, traceable
from .boxes import at_least_float32, canonical
from .overlap import check_boxes, sparse_iou

_VOTING_IOU = 0.5
_ONE_OBJECT = 0.7  # IoU from which boxes of two classes are on one object


def ranking(scores: Tensor) -> Tensor:
    """Indices by falling score. Ties stay in their order."""
    if torch.compiler.is_compiling():  # ONNX has only this sort, and it is stable
        return scores.topk(scores.shape[0]).indices
    return scores.argsort(descending=True, stable=True)


def _clusters(
    boxes: Tensor, scores: Tensor, threshold: float, classes: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """The finite boxes' indices, best first; their keepers' places in that order; and their IoUs.

    The greedy pass is sequential, so it runs on the CPU wherever the tensors live.
    """
    check_boxes(boxes)
    classes = torch.zeros_like(scores, dtype=torch.int64) if classes is None else classes
    order = ranking(scores)
    if torch.compiler.is_compiling():
        return order, *traceable.keepers(boxes[order], classes[order], threshold)
    if not scores.shape == classes.shape == (len(boxes),):
        raise ValueError(f"{len(boxes)} boxes need one score and one class each")
    order = order[(boxes.isfinite().all(1) & ~scores.isnan())[order]]
    if len(order) == 0:
        return order, order, order
    table, labels = kernels.prepare(boxes[order]), classes[order].long().cpu().numpy()
    owner, iou = map(torch.from_numpy, kernels.suppress(table, labels, float(threshold)))
    return order, owner.to(order.device), iou.to(order.device)


def nms(boxes: Tensor, scores: Tensor, threshold: float, classes: Tensor | None = None) -> Tensor:
    """Indices of the ``Tensor[N, 5]`` boxes to keep, best first.

    A box goes when its IoU with a better, kept box of its class is above `threshold`. Ties go to
    the earlier box. Boxes that are not finite, or whose score is NaN, are dropped.
    """
    order, owner, _ = _clusters(boxes, scores, threshold, classes)
    return order[owner == torch.arange(owner.shape[0], device=owner.device)]


def under_one_class(boxes: Tensor, classes: Tensor) -> Tensor:
    """Which of these, best first, do not nearly coincide with a better box of another class."""
    first, second, ious = (
        traceable.overlapping_pairs(boxes, 0 * classes)
        if torch.compiler.is_compiling()
        else sparse_iou(boxes, boxes)
    )
    beaten = (ious > _ONE_OBJECT) & (first < second) & (classes[first] != classes[second])
    return torch.zeros_like(classes).scatter_add(0, second, beaten.to(classes)) == 0


def nms_with_voting(
    boxes: Tensor, scores: Tensor, threshold: float, classes: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """As `nms`, and each kept box averaged with the close ones that it suppressed.

    Returns the kept indices and their ``Tensor[K, 5]`` boxes. Votes weigh by squared score.
    """
    return nms_with_sums(boxes, scores, threshold, classes)[:2]


def nms_with_sums(
    boxes: Tensor, scores: Tensor, threshold: float, classes: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """As `nms_with_voting`, and for each kept box the sum of its voters' scores."""
    order, owner, iou = _clusters(boxes, scores, threshold, classes)
    voters = iou > _VOTING_IOU
    order, owner = order[voters], (voters.cumsum(0) - 1)[owner[voters]]
    boxes = at_least_float32(boxes)[order]
    kept, keeper = owner == torch.arange(owner.shape[0], device=owner.device), boxes[owner]
    # Spell every voter like its keeper: within 45 degrees, with the sides swapped to suit.
    turn = boxes[:, 4:] - keeper[:, 4:]
    quarters = (turn / 90).round()
    sizes = torch.where(quarters % 2 == 1, boxes[:, 2:4].flip(1), boxes[:, 2:4])
    shift = torch.cat(
        [boxes[:, :2] - keeper[:, :2], sizes - keeper[:, 2:4], turn - 90 * quarters], 1
    )
    voice = scores[order, None].to(boxes)
    ballots = torch.cat([shift * voice**2, voice**2, voice], 1)
    votes = torch.zeros_like(ballots).scatter_add(0, owner[:, None].expand(-1, 7), ballots)[kept]
    voted = canonical(boxes[kept] + votes[:, :5] / votes[:, 5:6].clamp(min=1e-30))
    return order[kept], voted, votes[:, 6]
