"""The Surround-Net meta-architecture."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor

from ...tiling import Detections
from ..detector import OrientedDetector
from ..targets import Targets
from . import coder
from .heads import SurroundOutputs


@META_ARCH_REGISTRY.register()
class SurroundNet(OrientedDetector):
    """An anchor-free detector on one fine map, which scores four decodings of each box."""

    branch_bias: Tensor

    @configurable
    def __init__(self, *, masked_branches: str = "", **parts: Any) -> None:
        """`parts` are the arguments of `OrientedDetector`."""
        super().__init__(**parts)
        bias = [-torch.inf if name in masked_branches else 0.0 for name in coder.BRANCHES]
        self.register_buffer("branch_bias", torch.tensor(bias), persistent=False)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        """Adds ``ORIENT.TEST.MASKED_BRANCHES``."""
        return super().from_config(cfg) | {"masked_branches": cfg.ORIENT.TEST.MASKED_BRANCHES}

    def losses(self, outputs: SurroundOutputs, targets: Targets) -> dict[str, Tensor]:
        """Match, then apply the loss."""
        positives = self.matcher(targets, outputs.stride, *outputs.heat.shape[1:3])
        return self.loss(outputs, targets, positives)

    def to_tensors(self, outputs: SurroundOutputs) -> tuple[dict[str, Tensor], int]:
        """The two maps, and their stride. The second one's name says how to read it."""
        name = "centred_geometry" if outputs.centred else "geometry"
        return {"heat": outputs.heat, name: outputs.shape}, outputs.stride

    def from_tensors(
        self, tensors: dict[str, Tensor], layout: int, height: int, width: int
    ) -> SurroundOutputs:
        """The reverse of `to_tensors`."""
        (name,) = tensors.keys() - {"heat"}
        return SurroundOutputs(tensors["heat"], tensors[name], None, layout, name != "geometry")

    def decode(self, outputs: SurroundOutputs, image: int, height: int, width: int) -> Detections:
        """The best branch of each cell and class that scores above the threshold."""
        rows, columns = -(-height // outputs.stride), -(-width // outputs.stride)
        heat = outputs.heat[image, :rows, :columns]
        floor = torch.tensor(self.search.score_threshold).logit().item()
        y, x = (heat.amax(2) > floor).nonzero().unbind(1)  # most cells end here
        logits, branches = (heat[y, x].unflatten(1, (-1, 4)) + self.branch_bias).max(2)
        cell, classes = (logits > floor).nonzero().unbind(1)
        bounds, ratios = outputs.boxes_at(image, torch.stack([x, y], 1)[cell])
        shapes = coder.parallelograms(bounds, ratios, branches[cell, classes])
        return Detections(coder.fit_rectangles(shapes), logits[cell, classes].sigmoid(), classes)
