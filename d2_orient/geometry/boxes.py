"""Conversions between boxes and polygons."""

import functools
import itertools
from typing import Any

import torch
from torch import Tensor

_CPU_CHUNK = 1 << 19  # sets times points cubed: as much fitting as stays in the cache


def constant(values: tuple[Any, ...], like: Tensor) -> Tensor:
    """`values` in the type and on the device of `like`. Copying them anew would stall a GPU."""
    if torch.compiler.is_compiling():  # a traced tensor must not be cached
        return like.new_tensor(values)
    return _constant(values, like.dtype, like.device)


@functools.lru_cache(maxsize=64)
def _constant(values: tuple[Any, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=dtype, device=device)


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
    return sizes[..., None, :] * constant(
        ((-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)), sizes
    )


def _turn(points: Tensor, degrees: Tensor) -> Tensor:
    radians = torch.deg2rad(degrees)[..., None]
    cos, sin = radians.cos(), radians.sin()
    x, y = points.unbind(-1)
    return torch.stack([x * cos + y * sin, y * cos - x * sin], -1)


def boxes_to_polygons(boxes: Tensor) -> Tensor:
    """``Tensor[..., 5]`` -> ``Tensor[..., 4, 2]`` corners, clockwise on screen."""
    boxes = at_least_float32(boxes)
    return out_of_frame(upright_corners(boxes[..., 2:4]), boxes)


def into_frame(points: Tensor, boxes: Tensor) -> Tensor:
    """Express ``Tensor[..., P, 2]`` points along each box's w and h axes, from its centre."""
    return _turn(points - boxes[..., None, :2], -boxes[..., 4])


def out_of_frame(points: Tensor, boxes: Tensor) -> Tensor:
    """The reverse of `into_frame`."""
    return _turn(points, boxes[..., 4]) + boxes[..., None, :2]


def side_directions(boxes: Tensor) -> Tensor:
    """``Tensor[N, 5]`` -> ``Tensor[N, 4, 2]``: the way that each side faces, clockwise from +w."""
    return _turn(constant(((1, 0), (0, 1), (-1, 0), (0, -1)), boxes), boxes[:, 4])


def headings(boxes: Tensor, fronts: Tensor) -> Tensor:
    """Degrees clockwise from up, to 360, of the side of each box that best faces along its front.

    A front of (0, 0) gives NaN.
    """
    side = (side_directions(boxes) * fronts[:, None]).sum(2).argmax(1)
    degrees = (450 - boxes[:, 4] + 90 * side) % 360
    return degrees.where((fronts != 0).any(1), torch.nan)


def front_first(quads: Tensor, degrees: Tensor) -> Tensor:
    """Clockwise ``Tensor[N, 4, 2]`` that start at the front left, if their heading is not NaN."""
    radians = torch.deg2rad(degrees)[:, None]
    dx, dy = torch.nn.functional.normalize(quads.roll(-1, 1) - quads, dim=2).unbind(2)
    first = (dx * radians.cos() + dy * radians.sin()).nan_to_num().argmax(1, keepdim=True)
    return quads.take_along_dim((first + constant((0, 1, 2, 3), first))[..., None] % 4, 1)


def polygons_to_boxes(polygons: Tensor) -> Tensor:
    """The minimum-area rectangle of each ``Tensor[N, P, 2]`` point set, in canonical form.

    One side of that rectangle lies along a line through two of the points, so every pair is
    tried. The order of the points does not matter, and collinear ones give a box with h = 0.
    """
    polygons = at_least_float32(polygons)
    step = max(1, (_CPU_CHUNK if polygons.is_cpu else 256 * _CPU_CHUNK) // polygons.shape[1] ** 3)
    traced = torch.compiler.is_compiling()  # then the count is a symbol, and float64 may be lacking
    points, parts = (polygons, [polygons]) if traced else (polygons.double(), polygons.split(step))
    dx, dy = torch.cat([_best_direction(part) for part in parts], 1).to(points).unbind()
    angle = torch.rad2deg(torch.atan2(-dy, dx))
    turned = _turn(points - points[:, :1], -angle)
    low, high = turned.amin(1), turned.amax(1)
    centre = (_turn((low + high)[:, None] / 2, angle) + points[:, :1])[:, 0]
    return canonical(torch.cat([centre, high - low, angle[:, None]], -1).to(polygons.dtype))


@torch.no_grad()
def _best_direction(polygons: Tensor) -> Tensor:
    """``Tensor[2, N]``: the step between two points that gives each set its smallest box."""
    # With the sets on the last axis, every operation below runs on vector instructions.
    points = polygons.permute(2, 1, 0).contiguous()
    count = points.shape[1]
    pairs = tuple(itertools.combinations(range(count), 2))
    first, second = constant(pairs, points).long().unbind(1)
    steps = points[:, second] - points[:, first]
    (x, y), (dx, dy) = (points - points[:, :1])[:, :, None], steps
    along, across = (x * dx).addcmul_(y, dy), (y * dx).addcmul_(x, dy, value=-1)
    area = (along.amax(0) - along.amin(0)) * (across.amax(0) - across.amin(0))
    best = (area / (dx * dx + dy * dy)).nan_to_num(torch.inf).min(0).indices
    return steps.gather(1, best.expand(2, 1, -1))[:, 0]
