"""The SOBA-Net meta-architecture."""

import torch
from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY, Backbone
from torch import Tensor

from ...tiling import Detections
from ..detector import OrientedDetector
from ..focal import negative_terms
from ..pyramids import of_one_width
from ..targets import Targets, mean_over_devices
from .grid import Level, cached_grid
from .matchers import match_nearest
from .stages import DeltaStage, PointStage, SOBAOutputs

_FOCAL_ALPHA = 0.25


@META_ARCH_REGISTRY.register()
class SOBANet(OrientedDetector):
    """A dense detector whose head refines its boxes in stages, each matched on its own."""

    @classmethod
    def adapted_backbone(cls, cfg: CfgNode, backbone: Backbone) -> Backbone:
        """Stages of several widths get an FPN."""
        return of_one_width(cfg, backbone)

    def losses(self, outputs: SOBAOutputs, targets: Targets) -> dict[str, Tensor]:
        """For each stage, its regression loss and, if it has scores, their focal loss."""
        grid, losses = outputs.grid, {}
        counted = torch.cat([targets.counted(*level).flatten(1) for level in grid.levels], 1)
        for number, stage in enumerate(outputs.stages, 1):
            if stage.priors is None:
                objects, cells, ignored = match_nearest(targets.boxes, targets.images, grid)
            else:
                objects, cells, ignored = self.matcher(
                    targets.boxes, targets.images, grid, stage.priors
                )
            at, truth = (targets.images[objects], cells), targets.boxes[objects]
            count = mean_over_devices(len(objects), truth.device).clamp(min=1)
            box = self.loss(stage.errors(at, truth)).sum()
            losses[f"loss_box{number}"] = stage.weight * box / count
            if stage.logits is not None:
                background = counted.clone()
                if ignored is not None:
                    background[ignored] = False
                background[at] = True  # a positive cell is background to the other classes
                images = torch.arange(len(counted), device=counted.device)[:, None]
                logits = targets.taught(stage.logits, images, grid.centres)
                focal = _focal_loss(logits, background, (*at, targets.classes[objects]))
                losses[f"loss_class{number}"] = focal / count
        return losses

    def to_tensors(self, outputs: SOBAOutputs) -> tuple[dict[str, Tensor], list[int]]:
        """The last stage, and the levels' strides."""
        stage = outputs.stages[-1]
        names = ("deltas", "priors") if isinstance(stage, DeltaStage) else ("points",)
        tensors = {name: getattr(stage, name) for name in ("logits", *names)}
        return tensors, [level.stride for level in outputs.grid.levels]

    def from_tensors(
        self, tensors: dict[str, Tensor], layout: list[int], height: int, width: int
    ) -> SOBAOutputs:
        """The reverse of `to_tensors`."""
        levels = tuple(
            Level(stride, -(-height // stride), -(-width // stride)) for stride in layout
        )
        logits = tensors["logits"]
        stage = (
            PointStage(logits, tensors["points"], None)
            if "points" in tensors
            else DeltaStage(logits, tensors["deltas"], tensors["priors"])
        )
        return SOBAOutputs(cached_grid(levels, logits.device), [stage])

    def decode(self, outputs: SOBAOutputs, image: int, height: int, width: int) -> Detections:
        """The last stage's boxes that score above the threshold."""
        grid, stage = outputs.grid, outputs.stages[-1]
        assert stage.logits is not None, "a head's last stage must have scores"
        scores = stage.logits[image].sigmoid()
        x, y = (grid.centres - grid.strides[:, None] / 2).unbind(1)
        on_image = ((x < width) & (y < height))[:, None]
        cells, classes = (on_image & (scores > self.search.score_threshold)).nonzero().unbind(1)
        return Detections(stage.boxes((image, cells)), scores[cells, classes], classes)


def _focal_loss(logits: Tensor, background: Tensor, positives: tuple[Tensor, ...]) -> Tensor:
    """The focal loss, summed over the cells in `background`, of which `positives` are entries."""
    own = logits[positives]
    negative = (negative_terms(logits).sum(2) * background).sum() - negative_terms(own).sum()
    return (1 - _FOCAL_ALPHA) * negative + _FOCAL_ALPHA * negative_terms(-own).sum()
