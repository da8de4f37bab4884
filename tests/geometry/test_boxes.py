import numpy as np
import pytest
import shapely
import torch
from oracles import box_iou, corners, shape

from d2_orient import geometry


def test_corners_turn_counter_clockwise_on_screen():
    box = (10, 20, 40, 10, 30)
    polygon = geometry.boxes_to_polygons(torch.tensor(box)).numpy()
    assert shapely.Polygon(polygon).symmetric_difference(shape(box)).area < 1e-3
    assert polygon[polygon[:, 0].argmax(), 1] < 20  # the right end is the higher one


def test_canonical_keeps_the_rectangle():
    boxes = torch.rand(200, 5) * torch.tensor([50, 50, 40, 40, 1440]) + torch.tensor(
        [0, 0, 1, 1, -720]
    )
    boxes[:3, 2:] = torch.tensor([[9, 3, 90], [3, 9, 0], [9, 3, -90.000008]])
    result = geometry.canonical(boxes)
    assert (result[:, 2] >= result[:, 3]).all()
    assert ((result[:, 4] >= -90) & (result[:, 4] < 90)).all()
    assert min(box_iou(*pair) for pair in zip(boxes, result, strict=True)) > 0.9999


@pytest.mark.parametrize("points", [4, 12])
def test_fit_is_the_minimum_area_rectangle(points, device):
    polygons = torch.rand(200, points, 2, dtype=torch.float64) * 100 + 50_000
    boxes = geometry.polygons_to_boxes(polygons.to(device)).cpu()
    for polygon, box in zip(polygons.numpy(), boxes, strict=True):
        smallest = shapely.MultiPoint(polygon - 50_000).oriented_envelope.area
        assert float(box[2] * box[3]) == pytest.approx(smallest, rel=1e-6)
        assert shape(box).buffer(1e-6).contains(shapely.MultiPoint(polygon))


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 2, 1, 0), (2, 3, 0, 1), (0, 2, 1, 3)])
def test_fit_ignores_the_order_of_corners(order):
    polygon = torch.tensor(corners((5, 6, 40, 10, -70))[list(order)])
    np.testing.assert_allclose(geometry.polygons_to_boxes(polygon[None])[0], (5, 6, 40, 10, -70))


def test_degenerate_corners_give_thin_boxes():
    polygons = torch.tensor([[[0, 0], [3, 4], [6, 8], [3, 4]], [[2, 2]] * 4])
    boxes = geometry.polygons_to_boxes(polygons)
    np.testing.assert_allclose(boxes[:, :4], [[3, 4, 10, 0], [2, 2, 0, 0]], atol=1e-5)
    assert geometry.polygons_to_boxes(polygons[:0]).shape == (0, 5)


def test_a_stretched_box_follows_its_long_axis():
    polygon = geometry.boxes_to_polygons(torch.tensor([[0.0, 0, 100, 10, 45]]))
    box = geometry.polygons_to_boxes(polygon * torch.tensor([2, 1]))[0]
    assert box[4] == pytest.approx(26.6, abs=0.1)


def test_hull_with_repeated_and_collinear_points(device):
    points = torch.randint(0, 4, (500, 12, 2)).double()
    points[0], points[1, :, 1] = 1, 2
    area = geometry.signed_area(geometry.convex_hull(points.to(device))).abs()
    expected = [shapely.MultiPoint(row).convex_hull.area for row in points.numpy()]
    np.testing.assert_allclose(area.cpu(), expected, atol=1e-9)
