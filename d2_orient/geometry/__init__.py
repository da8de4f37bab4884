"""Boxes, polygons, overlap and NMS, as pure functions of tensors on any device.

A box is (cx, cy, w, h, angle), with y pointing down and the angle in degrees counter-clockwise on
screen. A polygon is ``Tensor[P, 2]``.
"""

from .boxes import (
    boxes_to_polygons,
    canonical,
    constant,
    front_first,
    headings,
    into_frame,
    out_of_frame,
    polygons_to_boxes,
    side_directions,
)
from .overlap import (
    aligned_giou,
    aligned_iou,
    aligned_polygon_iou,
    intersection_with_box,
    pairwise_iou,
    pairwise_polygon_iou,
    polygon_box_giou,
    polygon_box_iou,
    sparse_iou,
)
from .polygons import convex_hull, envelopes, signed_area, touching_pairs
from .suppression import nms, nms_with_sums, nms_with_voting, ranking, under_one_class

__all__ = [
    "aligned_giou",
    "aligned_iou",
    "aligned_polygon_iou",
    "boxes_to_polygons",
    "canonical",
    "constant",
    "convex_hull",
    "envelopes",
    "front_first",
    "headings",
    "intersection_with_box",
    "into_frame",
    "nms",
    "nms_with_sums",
    "nms_with_voting",
    "out_of_frame",
    "pairwise_iou",
    "pairwise_polygon_iou",
    "polygon_box_giou",
    "polygon_box_iou",
    "polygons_to_boxes",
    "ranking",
    "side_directions",
    "signed_area",
    "sparse_iou",
    "touching_pairs",
    "under_one_class",
]
