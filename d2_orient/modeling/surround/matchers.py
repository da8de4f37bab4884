"""Which cells of the map answer for which object."""

import math
from typing import Any, NamedTuple

from detectron2.config import CfgNode, configurable
from torch import Tensor

from ... import geometry
from ..registry import HEAD_REGISTRY, MATCHER_REGISTRY, lookup
from ..targets import Targets, cells_around, winners

_SPAN = 2.2


class Positives(NamedTuple):
    """The positive cells of a batch. Each has one object."""

    objects: Tensor  # [P] rows of the targets
    cells: Tensor  # [P, 2] (x, y)
    closeness: Tensor  # [P] 1 at the object's centre, falling outwards


def cell_of(points: Tensor, stride: int) -> Tensor:
    """The (x, y) cells that hold ``[..., 2]`` points."""
    return (points / stride).floor().long()


def kernel_sigma(boxes: Tensor, stride: int) -> Tensor:
    """The published Gaussian's sigma, in cells: a tenth of the short side."""
    return boxes[:, 3] / stride / 10


def _offsets(boxes: Tensor, cells: Tensor, stride: int) -> Tensor:
    """Each cell's centre in its box's frame, as a share of the half sides."""
    return geometry.into_frame((cells[:, None] + 0.5) * stride, boxes)[:, 0] / (boxes[:, 2:4] / 2)


def _settle(
    targets: Targets, objects: Tensor, cells: Tensor, merit: Tensor, height: int, width: int
) -> Tensor:
    """The claims that win their cell: by `merit`, and then for the smaller object."""
    places = (targets.images[objects] * height + cells[:, 1]) * width + cells[:, 0]
    return winners(places, merit, -targets.boxes[objects, 2:4].prod(1))


@MATCHER_REGISTRY.register()
class SurroundMatcher:
    """The published positives: a disc that grows with the log of the short side, inside the box."""

    detector = "SurroundNet"

    @configurable
    def __init__(self, *, dense: bool = True) -> None:
        self.dense = dense

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        """Reads ``ORIENT.MATCHER.DENSE``."""
        return {"dense": cfg.ORIENT.MATCHER.DENSE}

    def __call__(self, targets: Targets, stride: int, height: int, width: int) -> Positives:
        """Assign the cells of a map of this stride and size."""
        boxes, centres = targets.boxes, cell_of(targets.boxes[:, :2], stride)
        radii = 0.94 * (boxes[:, 3] / stride).log2().clamp(min=0) * self.dense
        objects, cells = cells_around(centres, radii.long(), height, width)
        squared = (cells - centres[objects]).square().sum(1)
        inside = _offsets(boxes[objects], cells, stride).abs().amax(1) <= 1
        chosen = ((squared == 0) | (inside & (squared <= radii[objects] ** 2))).nonzero()[:, 0]
        objects, cells = objects[chosen], cells[chosen]
        log_kernel = -squared[chosen] / (2 * kernel_sigma(boxes, stride)[objects] ** 2 + 1e-20)
        won = _settle(targets, objects, cells, log_kernel, height, width)
        return Positives(objects[won], cells[won], log_kernel[won].exp())


@MATCHER_REGISTRY.register()
class EllipseMatcher:
    """Our positives: about `cells` cells in an ellipse shaped like the box.

    A slender object so gets positives along its length, where the published disc gives it one.
    The ellipse leaves the box only to be `span` cells across.
    """

    detector = "SurroundNet"

    @configurable
    def __init__(self, *, cells: int = 16, span: float = 0.0) -> None:
        self.cells, self.span = cells, span

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        """Only a centred head gets a span: four distances cannot describe a box from outside."""
        head = lookup(HEAD_REGISTRY, cfg.ORIENT.HEAD.NAME, "ORIENT.HEAD.NAME")
        centred = cfg.ORIENT.HEAD.CENTRED and getattr(head, "can_centre", False)
        return {"cells": cfg.ORIENT.MATCHER.CELLS, "span": _SPAN * centred}

    def __call__(self, targets: Targets, stride: int, height: int, width: int) -> Positives:
        """Assign the cells of a map of this stride and size."""
        boxes, centres = targets.boxes.clone(), cell_of(targets.boxes[:, :2], stride)
        boxes[:, 2:4].clamp_(min=self.span * stride)
        inscribed = math.pi / 4 * boxes[:, 2:4].prod(1) / stride**2
        reach = (self.cells / inscribed).clamp(max=1).sqrt()
        radii = (reach * boxes[:, 2] / 2 / stride + 0.5).long()
        objects, cells = cells_around(centres, radii, height, width)
        distance = _offsets(boxes[objects], cells, stride).norm(dim=1)
        central = (cells == centres[objects]).all(1)
        chosen = (central | (distance <= reach[objects])).nonzero()[:, 0]
        objects, cells = objects[chosen], cells[chosen]
        closeness = (-2 * (distance * ~central)[chosen] ** 2).exp()
        won = _settle(targets, objects, cells, closeness, height, width)
        return Positives(objects[won], cells[won], closeness[won])
