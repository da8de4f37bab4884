"""Our losses for the four-branch head, which learn faster than the published ones."""

from detectron2.config import CfgNode
from torch import Tensor, nn

from ..focal import negative_terms, quality_focal_terms
from ..registry import LOSS_REGISTRY
from ..targets import Targets, mean_over_devices
from . import coder
from .heads import SurroundOutputs
from .losses import pair_up, upright_overlap
from .matchers import Positives

_HEAT_WEIGHT, _IOU_WEIGHT, _RATIO_WEIGHT = 3.0, 4.0, 3.0


@LOSS_REGISTRY.register()
class BranchQualityLoss(nn.Module):
    """Differentiates the rotated IoU directly, and teaches each branch the IoU it would give."""

    detector = "SurroundNet"

    def __init__(self, cfg: CfgNode | None = None) -> None:
        super().__init__()

    def forward(
        self, outputs: SurroundOutputs, targets: Targets, positives: Positives
    ) -> dict[str, Tensor]:
        """The named losses, which sum to the total."""
        pairs = pair_up(outputs, targets, positives)
        ious = coder.branch_ious(pairs.bounds, pairs.ratios, pairs.gt_boxes)
        logits = outputs.heat.unflatten(3, (-1, 4))
        counted = targets.counted(outputs.stride, *logits.shape[1:3])
        background = (
            counted[..., None]
            .expand(logits.shape[:4])
            .index_put(pairs.place, counted.new_zeros(()))
        )
        # A large object has more cells, but counts for less than in proportion.
        weights = positives.objects.bincount()[positives.objects, None] ** -0.5
        terms = {
            "loss_heat": _HEAT_WEIGHT * quality_focal_terms(logits[pairs.place], ious.detach()),
            "loss_iou": _IOU_WEIGHT * (1 - ious.gather(1, pairs.gt_branches[:, None])),
            "loss_box": 1 - upright_overlap(pairs.bounds, pairs.gt_bounds)[1][:, None],
            "loss_ratio": _RATIO_WEIGHT * (pairs.ratios - pairs.gt_ratios).abs(),
        }
        total = mean_over_devices(weights.sum(), logits.device).clamp(min=1)
        losses = {name: (weights * term).sum() / total for name, term in terms.items()}
        count = mean_over_devices(len(ious), logits.device).clamp(min=1)
        negatives = (negative_terms(logits).sum(4) * background).sum()
        losses["loss_heat"] = losses["loss_heat"] + _HEAT_WEIGHT * negatives / count
        return losses
