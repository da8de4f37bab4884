"""The Surround-Net meta-architecture."""

from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, Backbone
from torch import Tensor
from torch.nn import functional

from ... import geometry
from ...system import hardware
from ...tiling import Detections
from ..detector import OrientedDetector
from ..registry import HEAD_REGISTRY
from ..targets import Targets
from . import coder
from .heads import SurroundOutputs
from .matchers import Positives
from .necks import MergingNeck, SumMerge
from .refiner import BoxRefiner

_POSITIVES, _ALARMS = 20, 8  # boxes that a refiner learns from, for each window of a batch


@META_ARCH_REGISTRY.register()
class SurroundNet(OrientedDetector):
    """An anchor-free detector on one fine map, which scores four decodings of each box."""

    branch_bias: Tensor

    @configurable
    def __init__(
        self, *, masked_branches: str = "", refiner: BoxRefiner | None = None, **parts: Any
    ) -> None:
        """`parts` are the arguments of `OrientedDetector`."""
        super().__init__(**parts)
        self.refiner = refiner
        self.headed = refiner.headed if refiner else ()
        bias = [-torch.inf if name in masked_branches else 0.0 for name in coder.BRANCHES]
        self.register_buffer("branch_bias", torch.tensor(bias), persistent=False)

    @classmethod
    def settings(cls, cfg: CfgNode) -> dict[str, Any]:
        """Adds ``ORIENT.TEST.MASKED_BRANCHES``, and a refiner if the head has a map for one."""
        keys = cfg.ORIENT
        head = HEAD_REGISTRY.get(keys.HEAD.NAME) if keys.HEAD.NAME in HEAD_REGISTRY else None
        refines = keys.HEAD.REFINE and getattr(head, "can_refine", False)
        headed = [i for i, name in enumerate(keys.CLASSES) if name in keys.HEADING_CLASSES]
        return super().settings(cfg) | {
            "masked_branches": keys.TEST.MASKED_BRANCHES,
            "refiner": BoxRefiner(len(keys.CLASSES), headed) if refines else None,
        }

    @classmethod
    def adapted_backbone(cls, cfg: CfgNode, backbone: Backbone) -> Backbone:
        """Several maps, such as an FPN's, are merged into one at the finest stride."""
        merges, widths = len(backbone.output_shape()) - 1, cfg.ORIENT.NECK.CHANNELS
        if not merges:
            return backbone
        return MergingNeck(backbone, [*widths, *widths[-1:] * merges][:merges], SumMerge)

    def losses(self, outputs: SurroundOutputs, targets: Targets) -> dict[str, Tensor]:
        """Match, then apply the loss. A refiner learns from some of the boxes that come out."""
        if targets.ceilings is not None:
            images, y, x = torch.meshgrid(
                *(torch.arange(n, device=self.device) for n in outputs.heat.shape[:3]),
                indexing="ij",
            )
            centres = (torch.stack([x, y], 3) + 0.5) * outputs.stride
            outputs = outputs._replace(heat=targets.taught(outputs.heat, images, centres))
        positives = self.matcher(targets, outputs.stride, *outputs.heat.shape[1:3])
        losses = self.loss(outputs, targets, positives)
        if self.refiner is None or outputs.features is None:
            return losses
        proposals = _proposals(outputs, targets, positives)
        with hardware.autocast(self.device, self.precision):
            return losses | self.refiner.losses(
                outputs.features, outputs.stride, *proposals, targets
            )

    def refine(self, outputs: SurroundOutputs, image: int, found: Detections) -> Detections:
        """The refiner's boxes and scores, if there is one."""
        if self.refiner is None or outputs.features is None:
            return found
        with hardware.autocast(self.device, self.precision):
            found = self.refiner.refined(outputs.features, outputs.stride, image, found).to("cpu")
        found = found.take(found.scores > self.search.score_threshold)
        threshold = self.search.nms_threshold  # two boxes may have moved onto one object
        return found.take(geometry.nms(found.boxes, found.scores, threshold, found.classes))

    def to_tensors(self, outputs: SurroundOutputs) -> tuple[dict[str, Tensor], int]:
        """The maps, and their stride. The second one's name says how to read it."""
        name = "centred_geometry" if outputs.centred else "geometry"
        features = {} if outputs.features is None else {"features": outputs.features}
        return {"heat": outputs.heat, name: outputs.shape, **features}, outputs.stride

    def from_tensors(
        self, tensors: dict[str, Tensor], layout: int, height: int, width: int
    ) -> SurroundOutputs:
        """The reverse of `to_tensors`."""
        (name,) = tensors.keys() - {"heat", "features"}
        centred, features = name != "geometry", tensors.get("features")
        return SurroundOutputs(tensors["heat"], tensors[name], None, layout, centred, features)

    def decode(self, outputs: SurroundOutputs, image: int, height: int, width: int) -> Detections:
        """The best branch of each cell and class that scores above the threshold."""
        heat, floor = outputs.heat[image], _logit(self.search.score_threshold)
        y, x = (heat.amax(2) > floor).nonzero().unbind(1)  # most cells end here
        on_image = (y * outputs.stride < height) & (x * outputs.stride < width)
        logits, branches = (heat[y, x].unflatten(1, (-1, 4)) + self.branch_bias).max(2)
        cell, classes = ((logits > floor) & on_image[:, None]).nonzero().unbind(1)
        boxes = _boxes(outputs, image, torch.stack([x, y], 1)[cell], branches[cell, classes])
        return Detections(boxes, logits[cell, classes].sigmoid(), classes)


def _logit(score: float) -> float:
    with np.errstate(divide="ignore"):
        return float(np.log(score) - np.log1p(-score))


def _boxes(
    outputs: SurroundOutputs, images: Tensor | int, cells: Tensor, branches: Tensor
) -> Tensor:
    return coder.fit_rectangles(coder.parallelograms(*outputs.boxes_at(images, cells), branches))


@torch.no_grad()
def _proposals(
    outputs: SurroundOutputs, targets: Targets, positives: Positives
) -> tuple[Tensor, Tensor, Tensor]:
    """The images and boxes of some positive cells, then of the worst false alarms.

    The third result is the objects of the first ones. Each object is as likely as any other.
    """
    objects, cells, _ = positives
    count, images = len(outputs.heat), targets.images[objects]
    peaks = outputs.heat.amax(3)
    background = targets.counted(outputs.stride, *peaks.shape[1:])
    background[images, cells[:, 1], cells[:, 0]] = False
    peaks = peaks.masked_fill(~background, -torch.inf)
    peaks = peaks.masked_fill(peaks < functional.max_pool2d(peaks, 3, 1, 1), -torch.inf).flatten()
    alarms = peaks.topk(min(len(peaks), _ALARMS * count)).indices
    image, y, x = torch.unravel_index(alarms[peaks[alarms] > -torch.inf], background.shape)
    waits = torch.rand(len(objects), device=objects.device).log() * objects.bincount()[objects]
    chosen = waits.topk(min(len(objects), _POSITIVES * count)).indices
    images, cells = (
        torch.cat([images[chosen], image]),
        torch.cat([cells[chosen], torch.stack([x, y], 1)]),
    )
    heat = outputs.heat[images, cells[:, 1], cells[:, 0]].unflatten(1, (-1, 4))
    classes = heat.amax(2).argmax(1)
    classes[: len(chosen)] = targets.classes[objects[chosen]]
    branches = heat[torch.arange(len(heat), device=heat.device), classes].argmax(1)
    return images, _boxes(outputs, images, cells, branches), objects[chosen]
