"""Areas, hulls and upright envelopes of polygons."""

from collections.abc import Iterator

import torch
from torch import Tensor

_PAIRS_PER_CHUNK = 1 << 22
_PAIRS_PER_REGION = 1 << 18  # on a CPU, more are first divided by place


def _cross(a: Tensor, b: Tensor) -> Tensor:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def following(values: Tensor, axis: int) -> Tensor:
    """Each vertex's successor. An export cannot trace ``roll`` over a count that is a symbol."""
    return torch.cat(values.split([1, values.shape[axis] - 1], axis)[::-1], axis)


def signed_area(polygons: Tensor) -> Tensor:
    """``Tensor[..., P, 2]`` -> ``Tensor[...]``, positive when clockwise on screen."""
    points = polygons - polygons[..., :1, :]
    return _cross(points, following(points, -2)).sum(-1) / 2


def envelopes(polygons: Tensor) -> Tensor:
    """``Tensor[..., P, 2]`` -> ``Tensor[..., 4]`` upright bounds (x0, y0, x1, y1)."""
    return torch.cat([polygons.amin(-2), polygons.amax(-2)], -1)


def touching_pairs(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Indices into two sets of polygons, for the pairs whose envelopes overlap, in rising order."""
    a, b = envelopes(a.detach()), envelopes(b.detach())
    if not a.is_cpu or len(a) * len(b) <= _PAIRS_PER_REGION:
        return _overlapping(a, b)
    keys = [torch.zeros(0, dtype=torch.int64)]
    for rows, columns in _regions(a, b):
        i, j = _overlapping(a[rows], b[columns])
        keys.append(rows[i] * len(b) + columns[j])
    ordered = torch.cat(keys).sort().values
    return ordered // len(b), ordered % len(b)


def _regions(a: Tensor, b: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Groups of neighbouring envelopes of `a`, each with those of `b` that reach into its bounds.

    Halving at the median, as a k-d tree does, keeps the cost near linear however they cluster.
    """
    waiting = [((~a.isnan().any(1)).nonzero()[:, 0], torch.arange(len(b)))]
    while waiting:
        rows, columns = waiting.pop()
        if len(rows) < 2 or len(rows) * len(columns) <= _PAIRS_PER_REGION:
            yield rows, columns
            continue
        own, others = a[rows], b[columns]
        centres = own[:, :2] + own[:, 2:]
        # The quartiles choose the axis, since one stray object can stretch the whole range.
        quarter = len(rows) // 4
        first, third = (centres.kthvalue(k, 0).values for k in (1 + quarter, len(rows) - quarter))
        axis = (third - first).argmax()
        for half in centres[:, axis].argsort().chunk(2):
            low, high = own[half, :2].amin(0), own[half, 2:].amax(0)
            reached = ((others[:, :2] < high) & (low < others[:, 2:])).all(1)
            waiting.append((rows[half], columns[reached]))


def _overlapping(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Compare every envelope with every other."""
    ax0, ay0, ax1, ay1 = a.T[..., None]
    bx0, by0, bx1, by1 = b.T.contiguous()
    step = max(1, _PAIRS_PER_CHUNK // max(1, len(b)))
    found = []
    for start in range(0, max(1, len(a)), step):
        rows = slice(start, start + step)
        hits = (ax0[rows] < bx1) & (bx0 < ax1[rows]) & (ay0[rows] < by1) & (by0 < ay1[rows])
        pairs = hits.nonzero()
        pairs[:, 0] += start
        found.append(pairs)
    first, second = torch.cat(found).unbind(1)
    return first, second


def convex_hull(points: Tensor) -> Tensor:
    """The hull of ``Tensor[..., P, 2]`` points, padded to P by repeating its first vertex.

    The vertices are chosen without gradients and then gathered, so gradients reach them.
    """
    return points.gather(-2, _hull_order(points.detach())[..., None].expand_as(points))


def _hull_order(points: Tensor) -> Tensor:
    """Gift wrapping, with every point's successor found at once."""
    points = points.double()
    points = points - points.mean(-2, keepdim=True)
    radius, start = points.norm(dim=-1).max(-1, keepdim=True)
    points = points / radius[..., None].clamp(min=1e-300)
    steps = points[..., None, :, :] - points[..., :, None, :]
    inward = -points[..., :, None, :]
    length = steps.norm(dim=-1)
    same = length < 1e-10
    turn = torch.atan2(_cross(inward, steps), (inward * steps).sum(-1))
    successor = (turn - 1e-12 * length).masked_fill(same, torch.inf).argmin(-1)
    at_start = same.take_along_dim(start[..., None], -2)[..., 0, :]
    order, closed = [start], torch.zeros_like(start, dtype=torch.bool)
    for _ in range(points.shape[-2] - 1):
        vertex = successor.gather(-1, order[-1])
        closed = closed | at_start.gather(-1, vertex)
        order.append(torch.where(closed, start, vertex))
    return torch.cat(order, -1)
