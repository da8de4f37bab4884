"""Reference geometry from Shapely, sharing no code with the package."""

import numpy as np
import shapely
from shapely import affinity


def shape(box):
    cx, cy, w, h, angle = map(float, box)
    # Shapely turns counter-clockwise with y up, which is clockwise on screen.
    turned = affinity.rotate(shapely.box(-w / 2, -h / 2, w / 2, h / 2), -angle, origin=(0, 0))
    return affinity.translate(turned, cx, cy)


def corners(box):
    return np.array(shape(box).exterior.coords[:4])


def shape_iou(a, b):
    # Snapping to a fine grid keeps Shapely itself exact on coinciding edges.
    shared = a.intersection(b, grid_size=1e-13 * max(a.length, b.length)).area
    union = a.area + b.area - shared
    return shared / union if union else 0.0


def box_iou(a, b):
    origin = np.array([float(b[0]), float(b[1]), 0, 0, 0])
    a, b = (np.array([float(value) for value in box]) - origin for box in (a, b))
    return shape_iou(shape(a), shape(b))


def shape_giou(a, b):
    iou = shape_iou(a, b)
    hull = shapely.GeometryCollection([a, b]).convex_hull.area
    return iou - 1 + (a.area + b.area) / (1 + iou) / hull
