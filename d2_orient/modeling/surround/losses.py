"""Surround-Net's published targets and losses."""

from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn
from torch.nn import functional

from ... import geometry
from ..focal import negative_terms
from ..registry import LOSS_REGISTRY
from ..targets import Targets, mean_over_devices
from . import coder
from .attention_loss import mask_loss
from .heads import SurroundOutputs
from .matchers import Positives

_TWIN_IOU = 0.9  # a branch that decodes the true ratios this well is positive too


class Pairs(NamedTuple):
    """What each positive cell predicts, beside what it should."""

    place: tuple[Tensor, Tensor, Tensor, Tensor]  # image, y, x and class, each [P]
    bounds: Tensor  # [P, 4]
    ratios: Tensor  # [P, 2]
    gt_boxes: Tensor  # [P, 5]
    gt_bounds: Tensor  # [P, 4]
    gt_ratios: Tensor  # [P, 2]
    gt_branches: Tensor  # [P]


def pair_up(outputs: SurroundOutputs, targets: Targets, positives: Positives) -> Pairs:
    """Gather predictions and truth at the positive cells."""
    objects, cells, _ = positives
    images, boxes = targets.images[objects], targets.boxes[objects]
    place = images, cells[:, 1], cells[:, 0], targets.classes[objects]
    return Pairs(place, *outputs.boxes_at(images, cells), boxes, *coder.encode(boxes))


def upright_overlap(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """IoU and GIoU of ``Tensor[N, 4]`` bounds, row by row."""

    def area(start: Tensor, end: Tensor) -> Tensor:
        return (end - start).clamp(min=0).prod(1)

    shared = area(a[:, :2].maximum(b[:, :2]), a[:, 2:].minimum(b[:, 2:]))
    hull = area(a[:, :2].minimum(b[:, :2]), a[:, 2:].maximum(b[:, 2:]))
    union = area(a[:, :2], a[:, 2:]) + area(b[:, :2], b[:, 2:]) - shared
    return shared / union, shared / union + union / hull - 1


def heat_loss(
    logits: Tensor, counted: Tensor, pairs: Pairs, branches: Tensor, quality: Tensor
) -> Tensor:
    """The adaptive focal loss, summed.

    Args:
        logits: ``[B, H, W, C, 4]``.
        counted: ``[B, H, W]``, the cells that may be background.
        pairs: the positive cells.
        branches: ``[P, 4]``, which of their branches are positive.
        quality: ``[P, 4]``, the target of those that are.
    """
    images = pairs.place[0]
    counted = counted.index_put(pairs.place[:3], counted.new_ones(()))
    cells = logits.shape[3] * counted.sum((1, 2))
    positives = torch.zeros_like(cells).index_add(0, images, torch.ones_like(images))
    weight = 0.75 * (cells - positives) / (4 * cells - positives).clamp(min=1)
    background = ((negative_terms(logits).sum((3, 4)) * counted).sum((1, 2)) * weight).sum()
    # The positive entries were summed as background above, and are exchanged here.
    own = logits[pairs.place]
    entropy = functional.binary_cross_entropy_with_logits(own, quality, reduction="none")
    exchange = quality * entropy - weight[images, None] * negative_terms(own)
    return background + (exchange * branches).sum()


def right_angle_terms(bounds: Tensor, ratios: Tensor) -> Tensor:
    """How far each decoded parallelogram is from a rectangle; the same in every branch."""
    size = (bounds[:, 2:] - bounds[:, :2]).detach().clamp(min=1)
    spread = ratios * (1 - ratios) * size**2
    skew = (spread[:, 1] - spread[:, 0]) / size.prod(1)
    return 2 * functional.smooth_l1_loss(skew, torch.zeros_like(skew), reduction="none")


@LOSS_REGISTRY.register()
class SurroundLoss(nn.Module):
    """The published losses, with a switch for each of their ablations."""

    detector = "SurroundNet"

    @configurable
    def __init__(
        self,
        *,
        weight: float = 1.25,
        alpha2: float = 0.5,
        alpha3: float = 0.7,
        surround_iou: bool = True,
        right_angle: bool = True,
        product: bool = False,
    ) -> None:
        super().__init__()
        self.weight = weight
        self.alpha2 = alpha2
        self.alpha3 = alpha3
        self.surround_iou = surround_iou
        self.right_angle = right_angle
        self.product = product

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        """Reads ``ORIENT.LOSS``."""
        keys = cfg.ORIENT.LOSS
        return {
            "weight": keys.LAMBDA,
            "alpha2": keys.ALPHA2,
            "alpha3": keys.ALPHA3,
            "surround_iou": keys.SURROUND_IOU,
            "right_angle": keys.RIGHT_ANGLE,
            "product": keys.PRODUCT,
        }

    @torch.no_grad()
    def quality(self, pairs: Pairs, upright_iou: Tensor, closeness: Tensor) -> Tensor:
        """``Tensor[P, 4]``: the score that each branch of a positive cell has earned."""
        rotated_iou = coder.branch_ious(pairs.bounds, pairs.ratios, pairs.gt_boxes)
        overlap = self.alpha3 * upright_iou[:, None] + (1 - self.alpha3) * rotated_iou
        return self.alpha2 * overlap + (1 - self.alpha2) * closeness[:, None]

    def ratio_terms(self, pairs: Pairs) -> Tensor:
        """Surround IoU: smooth L1 gives the direction, and the polygon GIoU the size."""
        distance = (pairs.ratios - pairs.gt_ratios).square().sum(1) / 2
        if not self.surround_iou:
            return distance
        with torch.no_grad():
            shapes = coder.parallelograms(pairs.bounds, pairs.ratios, pairs.gt_branches)
            size = 1 - geometry.polygon_box_giou(shapes, pairs.gt_boxes)
        return size * distance / distance.detach().clamp(min=1e-3)

    def forward(
        self, outputs: SurroundOutputs, targets: Targets, positives: Positives
    ) -> dict[str, Tensor]:
        """The named losses, which sum to the total."""
        pairs = pair_up(outputs, targets, positives)
        batch, height, width, _ = outputs.heat.shape
        count = mean_over_devices(len(pairs.bounds), outputs.heat.device).clamp(min=batch)
        iou, giou = upright_overlap(pairs.bounds, pairs.gt_bounds)

        twins = coder.branch_ious(pairs.gt_bounds, pairs.gt_ratios, pairs.gt_boxes) >= _TWIN_IOU
        branches = twins.scatter(1, pairs.gt_branches[:, None], True)
        counted = targets.counted(outputs.stride, height, width)
        quality = self.quality(pairs, iou, positives.closeness)
        heat = heat_loss(outputs.heat.unflatten(3, (-1, 4)), counted, pairs, branches, quality)

        auxiliary = {}
        if self.right_angle:
            auxiliary["loss_right_angle"] = (
                right_angle_terms(pairs.bounds, pairs.ratios).sum() / count
            )
        if outputs.mask is not None:
            auxiliary["loss_mask"] = mask_loss(outputs.mask, targets, outputs.stride)
        box = (1 - giou).sum() / count
        terms = (
            {"loss_box": box * sum(auxiliary.values())}
            if self.product
            else {"loss_box": box, **auxiliary}
        )
        terms["loss_ratio"] = self.ratio_terms(pairs).sum() / count
        return {"loss_heat": heat / count} | {
            name: self.weight * term for name, term in terms.items()
        }
