import numpy as np
import pytest
import torch
from oracles import shape, shape_iou

from d2_orient import geometry


def greedy(boxes, scores, threshold, classes):
    shapes, kept = [shape(box) for box in boxes], []
    for i in np.argsort(-scores.numpy(), kind="stable"):
        rivals = (j for j in kept if classes[j] == classes[i] and shapes[i].intersects(shapes[j]))
        if all(shape_iou(shapes[i], shapes[j]) <= threshold for j in rivals):
            kept.append(i)
    return kept


@pytest.mark.parametrize("threshold", [0, 0.1, 0.5])
@pytest.mark.parametrize(("origin", "count"), [(0, 1), (0, 3), (100_000, 80)])
def test_matches_greedy_shapely(threshold, origin, count, device):
    spread = 400 if count < 80 else 60
    boxes = torch.rand(300, 5) * torch.tensor([spread, spread, 60, 20, 360]) + 2
    boxes[:5, 2] *= 20
    boxes[:, :2] += origin
    scores, classes = torch.rand(300).round(decimals=2), torch.randint(count, (300,))
    kept = geometry.nms(boxes.to(device), scores.to(device), threshold, classes.to(device))
    assert kept.device.type == device
    assert kept.tolist() == greedy(boxes, scores, threshold, classes.tolist())


def test_parallel_neighbours_both_stay(device):
    boxes = torch.tensor([[100.0, 100, 100, 10, 45], [110, 110, 100, 10, 45]], device=device)
    assert geometry.nms(boxes, boxes.new_tensor([0.8, 0.9]), 0).tolist() == [1, 0]


def test_bad_boxes_do_not_disturb_good_ones(device):
    good, far = [100, 100, 49, 31, 65], [-1.1e17, 1.4e18, 1000, 1000, 1612]
    boxes = [[np.nan, 0, 5, 5, 0], good, [100, 100, 31, 49, 155], far, [0, 0, np.inf, 5, 0], good]
    scores = torch.tensor([1, 0.9, 0.8, 0.7, 0.6, np.nan], dtype=torch.bfloat16, device=device)
    assert geometry.nms(torch.tensor(boxes, device=device), scores, 0.5).tolist() == [1, 3]


def test_empty_and_mismatched_input():
    assert geometry.nms(torch.zeros(0, 5), torch.zeros(0), 0.1).tolist() == []
    assert geometry.nms_with_voting(torch.zeros(0, 5), torch.zeros(0), 0.1)[1].shape == (0, 5)
    with pytest.raises(ValueError, match="one score"):
        geometry.nms(torch.ones(3, 5), torch.ones(2), 0.1)


def test_voting_averages_close_boxes_however_they_are_spelled(device):
    close = [[50, 50, 40, 10, 88], [50, 52, 10, 44, 2]]  # the second is 44 x 10 at 92 degrees
    boxes = torch.tensor([*close, [50, 75, 40, 10, 90], [200, 9, 8, 4, 0.0]], device=device)
    kept, voted = geometry.nms_with_voting(boxes, boxes.new_tensor([0.9, 0.9, 0.8, 0.5]), 0.1)
    assert kept.tolist() == [0, 3]
    np.testing.assert_allclose(voted.cpu(), [[50, 51, 42, 10, -90], [200, 9, 8, 4, 0]], atol=1e-4)
