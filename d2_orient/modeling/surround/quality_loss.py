"""Our losses for the four-branch head, which learn faster than the published ones."""

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn
from torch.nn import functional

from ..registry import LOSS_REGISTRY
from ..targets import Targets, mean_over_devices
from . import coder
from .heads import SurroundOutputs
from .losses import negative_terms, pair_up, upright_overlap
from .matchers import Positives


@LOSS_REGISTRY.register()
class BranchQualityLoss(nn.Module):
    """Differentiates the rotated IoU directly, and teaches each branch the IoU it would give."""

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__()
        self.x = cfg.ORIENT.X

    def forward(
        self, outputs: SurroundOutputs, targets: Targets, positives: Positives
    ) -> dict[str, Tensor]:
        """The named losses, which sum to the total."""
        X = self.x
        pairs = pair_up(outputs, targets, positives)
        logits = outputs.heat.unflatten(3, (-1, 4))
        ious = coder.branch_ious(pairs.bounds, pairs.ratios, pairs.gt_boxes)
        own_iou = ious.gather(1, pairs.gt_branches[:, None])[:, 0]
        w = torch.bincount(positives.objects)[positives.objects].float() ** -X.OBJ
        w = w / w.mean().clamp(min=1e-6) if len(w) else w
        quality = ious.detach()
        true = coder.branch_ious(pairs.gt_bounds, pairs.gt_ratios, pairs.gt_boxes)
        quality = (1 - X.CLOSE) * quality + X.CLOSE * positives.closeness[:, None]
        quality = quality * (true >= 0.9 if X.TWIN < 0 else true**X.TWIN)
        own = logits[pairs.place]
        entropy = functional.binary_cross_entropy_with_logits(own, quality, reduction="none")
        if X.VFL:
            pos = torch.where(quality > 0, quality, 0.75 * own.sigmoid() ** 2) * entropy
        else:
            pos = (quality - own.sigmoid()) ** 2 * entropy
        counted = targets.counted(outputs.stride, *logits.shape[1:3])
        background = (
            counted[..., None]
            .expand(logits.shape[:4])
            .index_put(pairs.place, counted.new_zeros(()))
        )
        heat = (negative_terms(logits).sum(4) * background).sum() * (0.75 if X.VFL else 1) + (
            pos.sum(1) * w
        ).sum()
        count = mean_over_devices(logits.new_tensor(len(own))).clamp(min=1)
        return {
            "loss_heat": X.HEAT * heat / count,
            "loss_iou": X.IOU * ((1 - own_iou) * w).sum() / count,
            "loss_box": X.BOX
            * ((1 - upright_overlap(pairs.bounds, pairs.gt_bounds)[1]) * w).sum()
            / count,
            "loss_ratio": X.RATIO
            * ((pairs.ratios - pairs.gt_ratios).abs().sum(1) * w).sum()
            / count,
        }
