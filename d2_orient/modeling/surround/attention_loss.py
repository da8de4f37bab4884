"""The target and loss of the centre-vertex mask."""

import torch
from torch import Tensor

from ... import geometry
from ..focal import quality_focal_terms
from ..targets import Targets, cells_around, mean_over_devices
from .matchers import cell_of, kernel_sigma


def mask_target(targets: Targets, stride: int, height: int, width: int) -> tuple[Tensor, Tensor]:
    """``Tensor[B, H, W]`` Gaussians of 1 at centres and 0.5 at vertices, and their peak cells."""
    boxes = targets.boxes
    points = cell_of(torch.cat([boxes[:, None, :2], geometry.boxes_to_polygons(boxes)], 1), stride)
    on_map = ((points >= 0) & (points < geometry.constant((width, height), points))).all(2)
    objects, corner = on_map.nonzero().unbind(1)
    points, sigma = points[objects, corner], kernel_sigma(boxes, stride)[objects]
    owner, cells = cells_around(points, (4 * sigma).long(), height, width)
    squared = (cells - points[owner]).square().sum(1)
    values = (
        torch.where(corner == 0, 1, 0.5)[owner] * (-squared / (2 * sigma[owner] ** 2 + 1e-20)).exp()
    )
    places = (targets.images[objects[owner]] * height + cells[:, 1]) * width + cells[:, 0]
    target = boxes.new_zeros(len(targets.ignore), height, width)
    target.view(-1).scatter_reduce_(0, places, values, "amax")
    peaks = torch.zeros_like(target, dtype=torch.bool)
    peaks[targets.images[objects], points[:, 1], points[:, 0]] = True
    return target, peaks


def mask_terms(logits: Tensor, target: Tensor, peaks: Tensor) -> Tensor:
    """CenterNet's loss for each cell, with peaks drawn to their own height and not only to 1."""
    return quality_focal_terms(logits, target * peaks) * torch.where(peaks, 1, (1 - target) ** 4)


def mask_loss(logits: Tensor, targets: Targets, stride: int) -> Tensor:
    """The loss of ``Tensor[B, H, W]`` mask logits, per peak cell."""
    grid = stride, *logits.shape[1:]
    target, peaks = mask_target(targets, *grid)
    terms = mask_terms(logits, target, peaks) * (targets.counted(*grid) | peaks)
    return terms.sum() / mean_over_devices(peaks.sum(), peaks.device).clamp(min=1)
