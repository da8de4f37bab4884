"""Exact, differentiable overlap of boxes and polygons.

Everything rests on one identity. Clamping a polygon's outline into an upright rectangle gives a
closed curve that encloses exactly their intersection, so the area is the integral of
clamp(x) d clamp(y) along the outline. That has a closed form on each edge and needs no vertex
sorting, and shared edges are no special case.
"""

import torch
from torch import Tensor

from . import kernels
from .boxes import at_least_float32, boxes_to_polygons, into_frame, upright_corners
from .polygons import convex_hull, envelopes, following, signed_area, touching_pairs

_TINY = 1e-12


def _pairs_per_chunk(values: Tensor) -> int:
    """Enough to fill a GPU, or few enough to stay in a CPU's cache."""
    return 1 << 13 if values.is_cpu else 1 << 19


def _nonzero(values: Tensor) -> Tensor:
    return torch.where(values.abs() < _TINY, _TINY, values)


def _clipped_area(points: Tensor, sizes: Tensor) -> Tensor:
    """Signed area of ``[..., P, 2]`` polygons inside origin-centred ``[..., 2]`` rectangles."""
    a, b = sizes[..., :1] / 2, sizes[..., 1:] / 2
    x0, y0 = points.unbind(-1)
    x1, y1 = following(x0, -1), following(y0, -1)
    # Cut each edge to the band |y| <= b.
    ya = y0.clamp(-b, b)
    yb = following(ya, -1)
    dx, dy = x1 - x0, _nonzero(y1 - y0)
    xa = x0 + dx * ((ya - y0) / dy).clamp(0, 1)
    xb = x1 - dx * ((y1 - yb) / dy).clamp(0, 1)
    # Along what is left, clamp(x) rests, ramps and rests again: its mean needs the ramp's middle.
    run = _nonzero(xb - xa)
    middle = (((-a - xa) / run).clamp(0, 1) + ((a - xa) / run).clamp(0, 1)) / 2
    return (torch.lerp(xb.clamp(-a, a), xa.clamp(-a, a), middle) * (yb - ya)).sum(-1)


def _ratio(part: Tensor, whole: Tensor) -> Tensor:
    empty = whole < 1e-18
    return torch.where(empty, 0, part / torch.where(empty, 1, whole))


def _iou(intersection: Tensor, area_a: Tensor, area_b: Tensor) -> tuple[Tensor, Tensor]:
    """IoU and union. Rounding is clamped away without touching the gradient."""
    union = area_a + area_b - intersection
    iou = _ratio(intersection, union)
    return iou.detach().clamp(0, 1) + (iou - iou.detach()), union


def _iou_in_frame(points: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    return _iou(_clipped_area(points, sizes).abs(), signed_area(points).abs(), sizes.prod(-1))


def _giou_in_frame(points: Tensor, sizes: Tensor) -> Tensor:
    iou, union = _iou_in_frame(points, sizes)
    corners = upright_corners(sizes).expand(*points.shape[:-2], 4, 2)
    hull = signed_area(convex_hull(torch.cat([points, corners], -2))).abs()
    return iou - _ratio(hull - union, hull)


def _polygons_in_frame(polygons: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    boxes = at_least_float32(boxes)
    return into_frame(at_least_float32(polygons), boxes), boxes[..., 2:4]


def _boxes_in_frame(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Subtracting centres and angles before making corners keeps distant boxes exact."""
    a, b = torch.broadcast_tensors(at_least_float32(a), at_least_float32(b))
    centre = into_frame(a[..., None, :2], b)[..., 0, :]
    relative = torch.cat([centre, a[..., 2:4], a[..., 4:] - b[..., 4:]], -1)
    return boxes_to_polygons(relative), b[..., 2:4]


def intersection_with_box(polygons: Tensor, boxes: Tensor) -> Tensor:
    """Area that each simple ``Tensor[..., P, 2]`` polygon shares with its box."""
    return _clipped_area(*_polygons_in_frame(polygons, boxes)).abs()


def polygon_box_iou(polygons: Tensor, boxes: Tensor) -> Tensor:
    """Differentiable IoU of each simple ``Tensor[..., P, 2]`` polygon with its box."""
    return _iou_in_frame(*_polygons_in_frame(polygons, boxes))[0]


def polygon_box_giou(polygons: Tensor, boxes: Tensor) -> Tensor:
    """As `polygon_box_iou`, less the share of their joint convex hull that neither covers."""
    return _giou_in_frame(*_polygons_in_frame(polygons, boxes))


def aligned_iou(a: Tensor, b: Tensor) -> Tensor:
    """Differentiable IoU, row by row: ``Tensor[..., 5]``, ``Tensor[..., 5]`` -> ``Tensor[...]``."""
    return _iou_in_frame(*_boxes_in_frame(a, b))[0]


def aligned_giou(a: Tensor, b: Tensor) -> Tensor:
    """Differentiable GIoU, row by row, against the convex hull of both boxes."""
    return _giou_in_frame(*_boxes_in_frame(a, b))


def aligned_polygon_iou(a: Tensor, b: Tensor) -> Tensor:
    """IoU of ``Tensor[N, P, 2]`` and ``Tensor[N, Q, 2]`` simple polygons, row by row, in float64.

    They may be concave and wound either way. A polygon is the signed sum of the strips that hang
    from its edges, and a shear, which keeps areas, turns each strip into an upright rectangle.
    """
    chunk = _pairs_per_chunk(a)
    parts = zip(a.double().split(chunk), b.double().split(chunk), strict=True)
    return torch.cat([_polygon_iou(*part) for part in parts])


def _polygon_iou(a: Tensor, b: Tensor) -> Tensor:
    bounds = envelopes(torch.cat([a, b], 1))
    height = (bounds[:, 3] - bounds[:, 1])[:, None]
    edges = following(b, 1) - b
    dx, dy = edges.unbind(-1)
    x, y = (a[:, None] - (b + edges / 2)[:, :, None]).unbind(-1)
    sheared = torch.stack([x, y - x * (dy / _nonzero(dx))[..., None] - height[..., None] / 2], -1)
    strips = _clipped_area(sheared, torch.stack([dx.abs(), height.expand_as(dx)], -1))
    intersection = (strips * dx.sign()).sum(-1).abs()
    return _iou(intersection, signed_area(a).abs(), signed_area(b).abs())[0]


def usable(boxes: Tensor) -> Tensor:
    """Which ``Tensor[N, 5]`` boxes are finite and have an area."""
    return boxes.isfinite().all(-1) & (boxes[:, 2:4] > 0).all(-1)


def check_boxes(boxes: Tensor) -> None:
    """Refuse anything but ``Tensor[N, 5]``; the compiled kernels do not check their indices."""
    if boxes.ndim != 2 or boxes.shape[1] != 5:
        raise ValueError(f"boxes must be [N, 5] (cx, cy, w, h, degrees), not {list(boxes.shape)}")


def _compiled(a: Tensor, b: Tensor) -> bool:
    check_boxes(a)
    check_boxes(b)
    return a.is_cpu and not (a.requires_grad or b.requires_grad)


def _as_matrix(i: Tensor, j: Tensor, iou: Tensor, a: Tensor, b: Tensor) -> Tensor:
    matrix = at_least_float32(a).new_zeros(len(a), len(b))
    return matrix.index_put((i, j), iou.to(matrix.dtype))


def _above_noise(i: Tensor, j: Tensor, iou: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    real = (iou > kernels.NOISE).nonzero()[:, 0]
    return i[real], j[real], iou[real]


def sparse_iou(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The entries of `pairwise_iou` above 0, as (rows, columns, IoU), without the matrix."""
    dtype = at_least_float32(a).dtype
    if _compiled(a, b):
        i, j, iou = map(
            torch.from_numpy, kernels.sparse_iou(kernels.prepare(a), kernels.prepare(b))
        )
        return i, j, iou.to(dtype)
    a, b = (torch.where(usable(boxes)[:, None], boxes.double(), 0) for boxes in (a, b))
    i, j = touching_pairs(boxes_to_polygons(a), boxes_to_polygons(b))
    chunk = _pairs_per_chunk(a)
    parts = zip(i.split(chunk), j.split(chunk), strict=True)
    return _above_noise(i, j, torch.cat([aligned_iou(a[m], b[n]) for m, n in parts]).to(dtype))


def pairwise_iou(a: Tensor, b: Tensor) -> Tensor:
    """Exact IoU: ``Tensor[N, 5]``, ``Tensor[M, 5]`` -> ``Tensor[N, M]``, computed in float64.

    A box that is empty or not finite overlaps nothing.
    """
    if not _compiled(a, b):
        return _as_matrix(*sparse_iou(a, b), a, b)
    matrix = at_least_float32(a).new_zeros(len(a), len(b))
    kernels.pairwise_iou(kernels.prepare(a), kernels.prepare(b), matrix.numpy())
    return matrix


def pairwise_polygon_iou(a: Tensor, b: Tensor) -> Tensor:
    """Exact IoU: ``Tensor[N, P, 2]``, ``Tensor[M, Q, 2]`` simple polygons -> ``Tensor[N, M]``."""
    i, j = touching_pairs(a, b)
    return _as_matrix(*_above_noise(i, j, aligned_polygon_iou(a[i], b[j])), a, b)
