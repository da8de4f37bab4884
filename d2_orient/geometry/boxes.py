"""Conversions between boxes and polygons."""

import torch
from torch import Tensor


def at_least_float32(values: Tensor) -> Tensor:
    """Promote integers and half precision, which geometry cannot work in."""
    return values if values.dtype == torch.float64 else values.float()


def canonical(boxes: Tensor) -> Tensor:
    """Respell ``Tensor[..., 5]`` boxes with w >= h and the angle in [-90, 90)."""
    cx, cy, w, h, angle = at_least_float32(boxes).unbind(-1)
    angle = (torch.where(w < h, angle + 90, angle) + 90) % 180 - 90
    angle = torch.where(angle >= 90, angle - 180, angle)  # the remainder can round up to 180
    return torch.stack([cx, cy, torch.maximum(w, h), torch.minimum(w, h), angle], -1)


def upright_corners(sizes: Tensor) -> Tensor:
    """``Tensor[..., 2]`` sizes -> ``Tensor[..., 4, 2]`` corners around the origin."""
    return sizes[..., None, :] * sizes.new_tensor([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 2


def _turn(points: Tensor, degrees: Tensor) -> Tensor:
    radians = torch.deg2rad(degrees)[..., None]
    cos, sin = radians.cos(), radians.sin()
    x, y = points.unbind(-1)
    return torch.stack([x * cos + y * sin, y * cos - x * sin], -1)


def boxes_to_polygons(boxes: Tensor) -> Tensor:
    """``Tensor[..., 5]`` -> ``Tensor[..., 4, 2]`` corners, clockwise on screen."""
    boxes = at_least_float32(boxes)
    return _turn(upright_corners(boxes[..., 2:4]), boxes[..., 4]) + boxes[..., None, :2]


def into_frame(points: Tensor, boxes: Tensor) -> Tensor:
    """Express ``Tensor[..., P, 2]`` points along each box's w and h axes, from its centre."""
    return _turn(points - boxes[..., None, :2], -boxes[..., 4])


def polygons_to_boxes(polygons: Tensor) -> Tensor:
    """The minimum-area rectangle of each ``Tensor[N, P, 2]`` point set, in canonical form.

    One side of that rectangle lies along a line through two of the points, so every pair is
    tried. The order of the points does not matter, and collinear ones give a box with h = 0.
    """
    points = polygons.double()
    origin = points[:, :1]
    points = points - origin
    first, second = torch.triu_indices(points.shape[1], points.shape[1], 1, device=points.device)
    dx, dy = (points[:, second] - points[:, first]).unbind(-1)
    angles = torch.rad2deg(torch.atan2(-dy, dx))
    turned = _turn(points[:, None], -angles)
    low, high = turned.amin(2), turned.amax(2)
    best = (torch.arange(len(points), device=points.device), (high - low).prod(-1).argmin(1))
    low, high, angle = low[best], high[best], angles[best]
    centre = (_turn((low + high)[:, None] / 2, angle) + origin)[:, 0]
    boxes = torch.cat([centre, high - low, angle[:, None]], -1)
    return canonical(boxes.to(at_least_float32(polygons).dtype))
