"""Which cells of a pyramid answer for which object.

A matcher is called with ``boxes`` (``Tensor[N, 5]``), the ``images`` that they lie in
(``Tensor[N]``), a `Grid`, and the ``priors``: the box that each cell starts from.
"""

from typing import Any, NamedTuple, Protocol

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor

from ... import geometry
from ..registry import MATCHER_REGISTRY
from ..targets import winners
from .grid import Grid

_PER_LEVEL = 9  # candidates of an object on each level
_SQUARE = 1.1  # under this aspect ratio a box has no long axis
_IOU_FLOOR = 0.1  # SC-LA lowers no threshold past this


class Priors(Protocol):
    """``Tensor[B, A, 5]``, or anything that is indexed like it and makes its boxes on demand."""

    def __getitem__(self, index: Any, /) -> Tensor: ...


class Matches(NamedTuple):
    """The positive cells, each with one object. Other cells are negative unless `ignored`."""

    objects: Tensor  # [P] rows of the boxes
    cells: Tensor  # [P] within the object's image
    ignored: tuple[Tensor, Tensor] | None = None  # images and cells


def _serve_unmatched(
    matches: Matches, images: Tensor, cells: Tensor, merit: Tensor, grid: Grid
) -> Matches:
    """Give each object without a cell the best of its ``[N, K]`` candidates that is still free."""
    objects, own = matches[:2]
    offsets = images * len(grid.strides)
    waiting = (
        torch.ones_like(images, dtype=torch.bool).index_fill(0, objects, False).nonzero()[:, 0]
    )
    while len(waiting):
        places = offsets[waiting, None] + cells[waiting]
        taken = torch.isin(places, offsets[objects] + own)
        best, choice = merit[waiting].masked_fill(taken, -torch.inf).max(1)
        bids = (best > -torch.inf).nonzero()[:, 0]
        won = bids[winners(places[bids, choice[bids]], best[bids])]
        objects = torch.cat([objects, waiting[won]])
        own = torch.cat([own, cells[waiting[won], choice[won]]])
        waiting = waiting[bids[~torch.isin(bids, won)]]
    return matches._replace(objects=objects, cells=own)


def match_nearest(boxes: Tensor, images: Tensor, grid: Grid) -> Matches:
    """One cell an object: the nearest free one, on the level that suits its circumscribed size."""
    bounds = geometry.envelopes(geometry.boxes_to_polygons(boxes))
    stride = 2 ** ((bounds[:, 2:] - bounds[:, :2]).prod(1).sqrt() / 4).log2().floor()
    stride = stride.clamp(grid.levels[0].stride, grid.levels[-1].stride)
    cells = _candidates(boxes, grid)
    merit = -(grid.centres[cells] - boxes[:, None, :2]).norm(dim=2)
    merit = merit.masked_fill(grid.strides[cells] != stride[:, None], -torch.inf)
    return _serve_unmatched(Matches(images[:0], images[:0]), images, cells, merit, grid)


def _candidates(boxes: Tensor, grid: Grid) -> Tensor:
    levels = range(len(grid.levels))
    return torch.cat([grid.nearest(boxes[:, :2], level, _PER_LEVEL) for level in levels], 1)


@MATCHER_REGISTRY.register()
class ATSSMatcher:
    """A threshold for each object: the mean plus the deviation of its nearest cells' IoUs."""

    detector = "SOBANet"

    def __init__(self, cfg: CfgNode | None = None) -> None:
        pass

    def thresholds(self, ious: Tensor, boxes: Tensor, priors: Tensor) -> Tensor:
        """What the ``[N, K]`` IoUs of ``[N, 1, 5]`` boxes with ``[N, K, 5]`` priors must reach."""
        mean = ious.mean(1, keepdim=True)
        return mean + (ious - mean).square().mean(1, keepdim=True).sqrt()

    @torch.no_grad()
    def __call__(self, boxes: Tensor, images: Tensor, grid: Grid, priors: Priors) -> Matches:
        """Candidates that reach their threshold and lie inside the object are positive."""
        cells = _candidates(boxes, grid)
        truth, own = boxes[:, None], priors[images[:, None], cells]
        ious = geometry.aligned_iou(own, truth).nan_to_num(0)
        inside = (geometry.into_frame(grid.centres[cells], boxes).abs() <= truth[..., 2:4] / 2).all(
            2
        )
        objects, slots = (inside & (ious >= self.thresholds(ious, truth, own))).nonzero().unbind(1)
        claimed = cells[objects, slots]
        won = winners(images[objects] * len(grid.strides) + claimed, ious[objects, slots])
        # A small object lies wholly within several anchors. Of those, the nearest should win.
        merit = ious * (1 - 1e-4 * torch.arange(cells.shape[1], device=cells.device))
        return _serve_unmatched(Matches(objects[won], claimed[won]), images, cells, merit, grid)


@MATCHER_REGISTRY.register()
class SCLAMatcher(ATSSMatcher):
    """SC-LA: ATSS, with the threshold lowered for slender objects and well-aligned priors."""

    @configurable
    def __init__(self, *, alpha: float = 3.0) -> None:
        self.alpha = alpha

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        """Reads ``ORIENT.MATCHER.ALPHA``."""
        return {"alpha": cfg.ORIENT.MATCHER.ALPHA}

    def factors(self, boxes: Tensor, priors: Tensor) -> Tensor:
        """The share of the threshold that is asked of each pair. The inputs broadcast."""
        boxes, priors = geometry.canonical(boxes), geometry.canonical(priors)
        aspect = boxes[..., 2] / boxes[..., 3]
        square = (aspect < _SQUARE) | (priors[..., 2] < _SQUARE * priors[..., 3])
        period = torch.where(square, 90.0, 180.0)
        turn = ((boxes[..., 4] - priors[..., 4] + period / 2) % period - period / 2).abs()
        return torch.exp(-aspect / (10 * self.alpha * torch.deg2rad(turn).clamp(min=1e-6)))

    def thresholds(self, ious: Tensor, boxes: Tensor, priors: Tensor) -> Tensor:
        """One threshold for each pair."""
        plain = super().thresholds(ious, boxes, priors)
        return torch.maximum(self.factors(boxes, priors) * plain, plain.clamp(max=_IOU_FLOOR))


@MATCHER_REGISTRY.register()
class MaxIoUMatcher:
    """Fixed thresholds on each cell's best IoU. Every object also gets its best cell."""

    detector = "SOBANet"

    @configurable
    def __init__(self, *, negative: float = 0.4, positive: float = 0.5) -> None:
        self.negative = negative
        self.positive = positive

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        """Reads ``ORIENT.MATCHER.IOU_THRESHOLDS``."""
        negative, positive = cfg.ORIENT.MATCHER.IOU_THRESHOLDS
        return {"negative": negative, "positive": positive}

    @torch.no_grad()
    def __call__(self, boxes: Tensor, images: Tensor, grid: Grid, priors: Priors) -> Matches:
        """Cells between the two thresholds are ignored."""
        pairs = [(images[:0], images[:0], boxes[:0, 0])]
        for image in images.unique().tolist():
            own = (images == image).nonzero()[:, 0]
            rows, cells, ious = geometry.sparse_iou(boxes[own], priors[image])
            pairs.append((own[rows], cells, ious))
        objects, cells, ious = map(torch.cat, zip(*pairs, strict=True))
        best = ious.new_zeros(len(boxes)).scatter_reduce(0, objects, ious, "amax")[objects]
        # Only pairs that can be positive or ignored go on: most overlap far too little.
        close = ((ious >= self.negative) | (ious >= best * (1 - 1e-5))).nonzero()[:, 0]
        objects, cells, ious, best = objects[close], cells[close], ious[close], best[close]
        distance = (grid.centres[cells] - boxes[objects, :2]).norm(dim=1)
        forced = winners(objects, (ious >= best * (1 - 1e-5)).long(), -distance)
        merit = ious.index_add(0, forced, torch.ones_like(ious[forced]))
        won = winners(images[objects] * len(grid.strides) + cells, merit)
        won = won[merit[won] >= self.negative]
        positive, unsure = won[merit[won] >= self.positive], won[merit[won] < self.positive]
        return Matches(objects[positive], cells[positive], (images[objects[unsure]], cells[unsure]))
