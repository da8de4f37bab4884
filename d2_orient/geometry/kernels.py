"""Compiled CPU loops for box IoU and NMS: the scalar twin of the identity in `overlap`."""

import math

import numba
import numpy as np
from torch import Tensor

NOISE = 1e-10  # an IoU this small is rounding error, and counts as 0

# Rows of a prepared table, which has one column a box. RX and RY are the envelope's half sizes.
X, Y, HALF_W, HALF_H, COS, SIN, RX, RY = range(8)

_compiled = numba.njit(cache=True, nogil=True, error_model="numpy")
_inlined = numba.njit(forceinline=True, error_model="numpy")


def prepare(boxes: Tensor) -> np.ndarray:
    """The table for ``Tensor[N, 5]`` boxes. Empty or non-finite ones get no envelope."""
    return _prepare(boxes.detach().cpu().double().contiguous().numpy())


@_compiled
def _prepare(boxes: np.ndarray) -> np.ndarray:
    table = np.zeros((8, len(boxes)))
    for i in range(len(boxes)):
        x, y, w, h, angle = boxes[i]
        if w > 0 and h > 0 and math.isfinite(x + y + w + h + angle):
            cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
            table[X, i], table[Y, i], table[HALF_W, i], table[HALF_H, i] = x, y, w / 2, h / 2
            table[COS, i], table[SIN, i] = cos, sin
            table[RX, i] = (w * abs(cos) + h * abs(sin)) / 2
            table[RY, i] = (w * abs(sin) + h * abs(cos)) / 2
        else:
            table[RX, i] = -np.inf
    return table


@_inlined
def _clamp(value: float, low: float, high: float) -> float:
    value = value if value > low else low
    return value if value < high else high


@_inlined
def _edge(x0: float, y0: float, x1: float, y1: float, a: float, b: float) -> float:
    # A division by zero gives an infinity or NaN, which `_clamp` turns into a harmless bound.
    ya, yb = _clamp(y0, -b, b), _clamp(y1, -b, b)
    dx, per_y = x1 - x0, 1 / (y1 - y0)
    xa = x0 + dx * _clamp((ya - y0) * per_y, 0.0, 1.0)
    xb = x1 - dx * _clamp((y1 - yb) * per_y, 0.0, 1.0)
    per_x = 1 / (xb - xa)
    middle = (_clamp((-a - xa) * per_x, 0.0, 1.0) + _clamp((a - xa) * per_x, 0.0, 1.0)) / 2
    ca, cb = _clamp(xa, -a, a), _clamp(xb, -a, a)
    return (cb + middle * (ca - cb)) * (yb - ya)


@_inlined
def _touch(p: np.ndarray, i: int, q: np.ndarray, j: int) -> bool:
    return (abs(q[X, j] - p[X, i]) < p[RX, i] + q[RX, j]) & (
        abs(q[Y, j] - p[Y, i]) < p[RY, i] + q[RY, j]
    )


@_inlined
def _iou(p: np.ndarray, i: int, q: np.ndarray, j: int) -> float:
    a, b, c, d = p[HALF_W, i], p[HALF_H, i], q[HALF_W, j], q[HALF_H, j]
    dx, dy = q[X, j] - p[X, i], q[Y, j] - p[Y, i]
    x, y = dx * p[COS, i] - dy * p[SIN, i], dx * p[SIN, i] + dy * p[COS, i]
    cos = q[COS, j] * p[COS, i] + q[SIN, j] * p[SIN, i]
    sin = q[SIN, j] * p[COS, i] - q[COS, j] * p[SIN, i]
    ux, uy = c * cos + d * sin, d * cos - c * sin  # from the centre to two adjacent corners
    vx, vy = c * cos - d * sin, -d * cos - c * sin
    shared = (
        _edge(x - ux, y - uy, x + vx, y + vy, a, b)
        + _edge(x + vx, y + vy, x + ux, y + uy, a, b)
        + _edge(x + ux, y + uy, x - vx, y - vy, a, b)
        + _edge(x - vx, y - vy, x - ux, y - uy, a, b)
    )
    iou = _clamp(shared / (4 * (a * b + c * d) - shared), 0.0, 1.0)
    return iou if iou > NOISE else 0.0


@_compiled
def pairwise_iou(p: np.ndarray, q: np.ndarray, out: np.ndarray) -> None:
    """Fill the zeroed ``out[N, M]`` from two prepared tables."""
    count = q.shape[1]
    near = np.empty(count, np.bool_)
    row = np.empty(count)
    for i in range(p.shape[1]):
        touching = 0
        for j in range(count):
            near[j] = _touch(p, i, q, j)
            touching += near[j]
        if touching * 3 > count:  # a loop without branches runs on vector instructions
            for j in range(count):
                row[j] = _iou(p, i, q, j)
            for j in range(count):
                out[i, j] = row[j] if near[j] else 0.0
        else:
            for j in range(count):
                if not touching:  # also keeps AVX-512 from computing every pair under a mask
                    break
                if near[j]:
                    out[i, j] = _iou(p, i, q, j)
                    touching -= 1


def sparse_iou(p: np.ndarray, q: np.ndarray) -> tuple[np.ndarray, ...]:
    """The (rows, columns, values) above 0 of `pairwise_iou`, a few rows at a time."""
    count, parts = max(1, q.shape[1]), []
    step = max(1, (1 << 17) // count)
    for start in range(0, max(1, p.shape[1]), step):
        rows = np.ascontiguousarray(p[:, start : start + step])
        block = np.zeros((rows.shape[1], q.shape[1]))
        pairwise_iou(rows, q, block)
        found = np.flatnonzero(block > 0)
        parts.append((found // count + start, found % count, block.ravel()[found]))
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def suppress(
    table: np.ndarray, classes: np.ndarray, threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    """Greedy NMS over a table sorted best first: each box's keeper, and its IoU with that."""
    spans = _grid_spans(table)
    cells = (spans[2] - spans[0] + 1) * (spans[3] - spans[1] + 1)
    return _suppress(table, classes, threshold, spans, int(spans.max()) + 1, int(cells.sum()))


def _grid_spans(table: np.ndarray) -> np.ndarray:
    """The first and last cell (x0, y0, x1, y1) of each box on a grid fitted to the typical box."""
    centres, reach = table[X : Y + 1], table[RX : RY + 1].clip(min=0)
    count = table.shape[1]
    low, high = np.sort(centres, axis=1)[:, [count // 100, -1 - count // 100]].T[..., None]
    side = min(math.isqrt(count), 1024)
    cell = max(float((high - low).max()) / side, 3 * float(reach.mean()), 1e-12)
    bounds = np.concatenate([centres - reach - low, centres + reach - low])
    return (bounds / cell).clip(0, side).astype(np.int64)


@_compiled
def _suppress(
    table: np.ndarray,
    classes: np.ndarray,
    threshold: float,
    spans: np.ndarray,
    side: int,
    capacity: int,
) -> tuple[np.ndarray, np.ndarray]:
    owner, closeness = np.arange(table.shape[1]), np.ones(table.shape[1])
    # Each grid cell holds a linked list of the kept boxes that reach into it.
    head = np.full((side, side), -1)
    member, following = np.empty(capacity, np.int64), np.empty(capacity, np.int64)
    used = 0
    for i in range(len(owner)):
        for y in range(spans[1, i], spans[3, i] + 1):
            for x in range(spans[0, i], spans[2, i] + 1):
                link = head[y, x]
                while link >= 0:
                    j = member[link]
                    link = following[link]
                    candidate = j < owner[i] and classes[j] == classes[i]
                    if candidate and _touch(table, i, table, j):
                        iou = _iou(table, i, table, j)
                        if iou > threshold:
                            owner[i], closeness[i] = j, iou
        if owner[i] == i:
            for y in range(spans[1, i], spans[3, i] + 1):
                for x in range(spans[0, i], spans[2, i] + 1):
                    member[used], following[used] = i, head[y, x]
                    head[y, x] = used
                    used += 1
    return owner, closeness
