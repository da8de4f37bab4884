"""The four-branch encoding of a rotated box.

A rectangle touches each side of its circumscribed upright box, its *bounds* (x0, y0, x1, y1). The
top corner lies a share u along the top side, and the right corner a share v down the right side.
The *ratios* are u and v folded into [0, 0.5], and the *branch* says which of them were folded.
"""

import torch
from torch import Tensor

from ... import geometry

BRANCHES = "abcd"

_FOLDED = ((1, 0), (0, 1), (0, 0), (1, 1))  # (u, v), by branch
_BRANCH_OF = ((2, 1), (0, 3))  # [u is folded][v is folded]


def encode(boxes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """``Tensor[N, 5]`` -> bounds ``[N, 4]``, ratios ``[N, 2]`` and branches ``[N]``."""
    clockwise = -boxes[:, 4]
    quarters = (clockwise / 90).floor()
    phi = torch.deg2rad(clockwise - 90 * quarters)
    m, n = torch.where((quarters % 2 == 0)[:, None], boxes[:, 2:4], boxes[:, 2:4].flip(1)).unbind(1)
    cos, sin = phi.cos(), phi.sin()
    size = torch.stack([m * cos + n * sin, m * sin + n * cos], 1)
    shares = torch.stack([n * sin, m * sin], 1) / size
    folded = (shares > 0.5).long()
    bounds = torch.cat([boxes[:, :2] - size / 2, boxes[:, :2] + size / 2], 1)
    branches = geometry.constant(_BRANCH_OF, folded)[folded[:, 0], folded[:, 1]]
    return bounds, torch.minimum(shares, 1 - shares), branches


def parallelograms(bounds: Tensor, ratios: Tensor, branches: Tensor) -> Tensor:
    """``Tensor[..., 4, 2]``: the top, right, bottom and left corners. The inputs broadcast."""
    folded = geometry.constant(_FOLDED, branches)[branches] == 1
    shares = torch.where(folded, 1 - ratios, ratios)
    across, down = (shares * (bounds[..., 2:] - bounds[..., :2])).unbind(-1)
    x0, y0, x1, y1 = bounds.expand(*across.shape, 4).unbind(-1)
    corners = [x0 + across, y0, x1, y0 + down, x1 - across, y1, x0, y1 - down]
    return torch.stack(corners, -1).unflatten(-1, (4, 2))


def branch_ious(bounds: Tensor, ratios: Tensor, boxes: Tensor) -> Tensor:
    """``Tensor[N, 4]``: the IoU of each box with its row's decoding through every branch."""
    branches = torch.arange(4, device=boxes.device)
    shapes = parallelograms(bounds[:, None], ratios[:, None], branches)
    return geometry.polygon_box_iou(shapes, boxes[:, None])


def fit_rectangles(shapes: Tensor) -> Tensor:
    """``Tensor[N, 4, 2]`` parallelograms -> boxes with the same centre, longer edge and area."""
    first, second = shapes[:, 1] - shapes[:, 0], shapes[:, 2] - shapes[:, 1]
    (x1, y1), (x2, y2) = first.T.contiguous(), second.T.contiguous()
    squares = x1 * x1 + y1 * y1, x2 * x2 + y2 * y2
    longer = squares[0] >= squares[1]
    x, y, length = x1.where(longer, x2), y1.where(longer, y2), torch.maximum(*squares).sqrt()
    breadth = (x1 * y2 - y1 * x2).abs() / length.clamp(min=1e-12)
    centres, angle = (shapes[:, 0] + shapes[:, 2]) / 2, torch.rad2deg(torch.atan2(-y, x))
    return geometry.canonical(torch.column_stack([centres, length, breadth, angle]))
