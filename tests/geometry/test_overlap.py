import numpy as np
import pytest
import shapely
import torch
from oracles import box_iou, shape, shape_giou, shape_iou

from d2_orient import geometry

COUNT = 300


def random_boxes(rng, sides=(5, 120), spread=60, origin=0):
    centres = origin + rng.uniform(0, spread, (COUNT, 2))
    return np.c_[centres, rng.uniform(*sides, (COUNT, 2)), rng.uniform(-180, 180, COUNT)]


def slid(boxes, distance):
    angle = np.radians(boxes[:, 4])
    return boxes + np.c_[distance * np.cos(angle), -distance * np.sin(angle), np.zeros((COUNT, 3))]


def families():
    rng = np.random.default_rng(1)
    a = random_boxes(rng)
    noise = rng.normal(size=a.shape)
    thin = np.c_[a[:, :2], rng.uniform(500, 2000, COUNT), rng.uniform(0.5, 2, COUNT), a[:, 4]]
    sliver = a * [1, 1, 1, 0, 1] + np.outer(rng.uniform(1e-7, 1e-4, COUNT), [0, 0, 0, 1, 0])
    upright = np.c_[rng.integers(1, 9, (2 * COUNT, 4)), 90 * rng.integers(-2, 3, 2 * COUNT)]

    def both(**options):
        return random_boxes(rng, **options), random_boxes(rng, **options)

    return {
        "generic": both(),
        "identical": (a, a),
        "at 20,000": both(origin=20_000),
        "at 100,000": both(origin=100_000),
        "identical at 100,000": (random_boxes(rng, origin=100_000),) * 2,
        "1 to 4 px": both(sides=(1, 4), spread=3),
        "noise 1e-5": (a, a + 1e-5 * noise),
        "noise 1e-3": (a, a + 1e-3 * noise),
        "sides swapped": (a, a[:, [0, 1, 3, 2, 4]] + [0, 0, 0, 0, 90]),
        "half turn": (a, a + np.array([0, 0, 0, 0, 180])),
        "touching": (a, slid(a, a[:, 2])),
        "nested": (a, a * [1, 1, 0.7, 1, 1]),
        "thin": (thin, thin + noise * [0.3, 0.3, 5, 0, 0.03]),
        "one side under 1e-4": (sliver, a),
        "both under 1e-4": (sliver, sliver * [1, 1, 0.8, 2, 1]),
        "normalised": both(sides=(0.002, 0.02), spread=0.01, origin=0.5),
        "upright on a grid": (upright[:COUNT], upright[COUNT:]),
    }


FAMILIES = families()


def every_path(a, b):
    """IoU row by row from the compiled kernel (on a CPU), the tensor code and the polygon code."""
    yield geometry.pairwise_iou(a, b).diagonal()
    yield geometry.pairwise_iou(b, a).diagonal()
    yield geometry.pairwise_iou(a.clone().requires_grad_(), b).diagonal().detach()
    yield geometry.aligned_polygon_iou(*(geometry.boxes_to_polygons(x.double()) for x in (a, b)))


@pytest.mark.parametrize("name", FAMILIES)
def test_iou_matches_shapely(name, device):
    a, b = (torch.tensor(boxes, dtype=torch.float32) for boxes in FAMILIES[name])
    expected = [box_iou(*pair) for pair in zip(a, b, strict=True)]
    tolerance = 1e-4 if name == "both under 1e-4" else 1e-6
    for iou in every_path(a.to(device), b.to(device)):
        np.testing.assert_allclose(iou.cpu(), expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("name", [name for name in FAMILIES if "under" not in name])
def test_giou_matches_shapely(name, device):
    a, b = (torch.tensor(boxes, dtype=torch.float64) for boxes in FAMILIES[name])
    origin = b * torch.tensor([1, 1, 0, 0, 0])
    expected = [shape_giou(shape(p), shape(q)) for p, q in zip(a - origin, b - origin, strict=True)]
    giou = geometry.aligned_giou(a.to(device), b.to(device))
    np.testing.assert_allclose(giou.cpu(), expected, atol=1e-6, rtol=0)


NEAR_TWINS = (
    (2563.74462890625, 1436.7901611328125, 2174.703369140625, 214.09500122070312, 115.1183471679),
    (2563.74462890625, 1436.790283203125, 2174.702880859375, 214.09495544433594, 115.1183547973),
)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ((100, 100, 49, 31, 65), (100, 100, 31, 49, 155), 1),
        ((100, 100, 100, 20, 10), (100, 100, 70, 20, 10), 0.7),
        ((160, 153, 230, 23, -37), (190, 127, 80, 21, -46), 0),
        ((0, 0, 10, 10, 0), (0, 0, 10, 10, 45), 0.5**0.5),
        (*NEAR_TWINS, 1),
    ],
)
def test_worked_values(a, b, expected, device):
    for iou in every_path(
        torch.tensor([a], device=device).float(), torch.tensor([b], device=device)
    ):
        assert iou.item() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("grad", [False, True])
def test_absurd_boxes_stay_in_range(grad, device):
    absurd = [[-1.1e17, 1.4e18, 1000, 1000, 1612], [5, 5, 8e-7, 10, 3], [5, 5, 0, 10, 3]]
    broken = [[5, 5, 0, 0, 0], [np.nan, 5, 5, 5, 0], [5, 5, np.inf, 5, 0], [5, 5, -9, -9, 0]]
    boxes = torch.tensor([[5, 5, 10, 10, 20], *absurd, *broken], device=device, requires_grad=grad)
    iou = geometry.pairwise_iou(boxes, boxes)
    assert ((iou >= 0) & (iou <= 1)).all()
    assert iou[0, 0] == 1
    assert not iou[3:].any()
    assert not iou[:, 3:].any()


def test_whole_matrix_agrees_between_paths(device):
    a, b = (torch.tensor(random_boxes(np.random.default_rng(s), spread=600)) for s in (1, 2))
    expected = geometry.aligned_iou(a[:, None], b[None])
    assert 0 < (expected > 1e-6).float().mean() < 0.2
    a, b = a.to(device), b.to(device)
    torch.testing.assert_close(geometry.pairwise_iou(a, b).cpu(), expected)
    polygons = geometry.boxes_to_polygons(a), geometry.boxes_to_polygons(b)
    torch.testing.assert_close(geometry.pairwise_polygon_iou(*polygons).cpu(), expected)


def test_concave_polygons_in_either_winding(device):
    rng = np.random.default_rng(0)
    quads = [q for q in rng.integers(0, 12, (2000, 4, 2)) if shapely.Polygon(q).is_valid][:800]
    a, b = np.array(quads[:400], float), np.array(quads[400:], float)
    expected = [shape_iou(*map(shapely.Polygon, pair)) for pair in zip(a, b, strict=True)]
    iou = geometry.aligned_polygon_iou(torch.tensor(a).to(device), torch.tensor(b).to(device))
    np.testing.assert_allclose(iou.cpu(), expected, atol=1e-8)


@pytest.mark.parametrize("overlap", [geometry.aligned_iou, geometry.aligned_giou])
def test_gradients_match_finite_differences(overlap):
    a, b = (torch.tensor(boxes[:12], requires_grad=True) for boxes in FAMILIES["generic"])
    assert torch.autograd.gradcheck(overlap, (a, b))


@pytest.mark.parametrize("overlap", [geometry.aligned_iou, geometry.aligned_giou])
@pytest.mark.parametrize(
    "box", [(0, 0, 2, 2, 45), (0, 0, 2, 2, 0), (3, 3, 0, 0, 0), (1, 0, 1, 0, 9)]
)
def test_gradients_are_finite_under_autocast(overlap, box, device):
    target = torch.tensor([[0.0, 0, 2, 2, 45], box], device=device)
    boxes = torch.tensor([box, box], dtype=torch.bfloat16, device=device, requires_grad=True)
    with torch.autocast(device, torch.bfloat16):
        loss = 1 - overlap(boxes, target)
    loss.sum().backward()
    assert loss.dtype == torch.float32
    assert loss.isfinite().all()
    assert boxes.grad.isfinite().all()


def test_a_turned_square_has_a_loss():
    square, turned = torch.tensor([[0.0, 0, 10, 10, 0], [0, 0, 10, 10, 45]])
    assert 1 - geometry.aligned_giou(square, turned) > 0.29


def test_empty_and_misshapen_input(device):
    none, some = torch.zeros(0, 5, device=device), torch.ones(3, 5, device=device)
    assert geometry.pairwise_iou(none, some).shape == (0, 3)
    assert geometry.pairwise_iou(some, none).shape == (3, 0)
    assert geometry.aligned_giou(none, none).shape == (0,)
    with pytest.raises(ValueError, match=r"\[N, 5\]"):
        geometry.pairwise_iou(some[:, :4], some)
