"""SOBA-Net's parts against worked values and independent implementations."""

import numpy as np
import pytest
import torch
from helpers import crowd, largest_tensor, small_model
from oracles import box_iou
from pytest import approx  # noqa: PT013
from torch.nn import functional
from torchvision.ops import deform_conv2d, sigmoid_focal_loss

from d2_orient import geometry
from d2_orient.modeling.soba import (
    SCCM,
    ATSSMatcher,
    GDELoss,
    Grid,
    MaxIoUMatcher,
    SampledConv,
    SCLAMatcher,
    SmoothL1Loss,
    deltas,
)
from d2_orient.modeling.soba.detector import _focal_loss
from d2_orient.modeling.soba.matchers import match_nearest


def pyramid(size, device="cpu"):
    return Grid(
        [(stride, -(-size // stride), -(-size // stride)) for stride in (8, 16, 32, 64, 128)],
        device,
    )


def match(matcher, boxes, grid):
    boxes = torch.as_tensor(boxes, dtype=torch.float32, device=grid.centres.device)
    return matcher(boxes, torch.zeros_like(boxes[:, 0]).long(), grid, grid.anchors[None])


def test_sccm_starts_as_the_identity(device):
    gate, feature = SCCM(256).to(device), torch.randn(2, 256, 9, 7, device=device)
    assert torch.equal(gate(feature), feature)
    assert sum(parameter.numel() for parameter in gate.parameters()) == 79_872


def test_sccm_strips_merge_into_one_kernel():
    gate, feature = SCCM(4), torch.randn(1, 4, 12, 12)
    torch.nn.init.normal_(gate.gate.weight)
    kernel, bias = functional.pad(torch.ones(4, 1, 1, 1), [4] * 4), 0
    for across, down in gate.strips:
        outer = down.weight * across.weight
        kernel, bias = (
            kernel + functional.pad(outer, [(9 - outer.shape[-1]) // 2] * 4),
            bias + down.bias,
        )
    context = functional.conv2d(gate.local(feature), kernel, bias, padding=4, groups=4)
    torch.testing.assert_close(gate(feature), feature * gate.gate(context))


def test_gde():
    error = torch.tensor([1e-4, -0.01, 0.1, 1], dtype=torch.float64, requires_grad=True)
    loss = GDELoss()(error)
    loss.sum().backward()
    assert loss.tolist() == approx([7.49625e-8, 7.13865e-4, 0.0482087, 0.9333334], rel=1e-5)
    assert error.grad.tolist() == approx([0.00149888, -0.139292, 0.776870, 0.9999997], rel=1e-5)
    assert GDELoss()(torch.tensor(1e-5)).item() == approx(7.5e-10, rel=0.01)
    assert SmoothL1Loss()(torch.tensor([0.1, -1])).tolist() == approx([0.045, 1 - 1 / 18])


@pytest.mark.parametrize(
    ("turn", "aspects", "factors"),
    [
        (15, range(1, 11), [0.880, 0.775, 0.683, 0.601, 0.529, 0.466, 0.410, 0.361, 0.318, 0.280]),
        (5, (1, 5, 10), [0.6825, 0.1481, 0.0219]),
        (45, (1, 5, 10), [0.9584, 0.8088, 0.6542]),
        (0, (1, 5), [0, 0]),
        (165, (5,), [0.529]),
    ],
)
def test_scla_factors(turn, aspects, factors):
    boxes = torch.tensor([[0.0, 0, 10 * aspect, 10, turn] for aspect in aspects])
    assert SCLAMatcher().factors(boxes, torch.tensor([0.0, 0, 30, 10, 0])).tolist() == approx(
        factors, abs=6e-4
    )


def test_scla_thresholds():
    ious, box = torch.tensor([[0.1, 0.2, 0.3, 0.4, 0.5]]), torch.tensor([[[0.0, 0, 50, 10, 75]]])
    # Against a square, 75 degrees is 15 from an axis. An aligned prior meets the floor.
    priors = torch.tensor([[[0.0, 0, 32, 32, 0]] * 4 + [[0, 0, 40, 10, 75]]])
    assert ATSSMatcher().thresholds(ious, box, priors).item() == approx(0.441421, abs=1e-6)
    assert SCLAMatcher().thresholds(ious, box, priors)[0].tolist() == approx(
        [0.233546] * 4 + [0.1], abs=1e-6
    )


@pytest.mark.parametrize("level", [(8, 20, 30), (8, 1, 30), (8, 2, 2), (8, 3, 12), (8, 14, 2)])
def test_nearest_cells_are_the_nearest(level):
    grid = Grid([(4, 3, 3), level])
    points = torch.rand(200, 2) * torch.tensor([level[2], level[1]]) * 8
    distance = torch.cdist(points, grid.centres[9:], compute_mode="donot_use_mm_for_euclid_dist")
    torch.testing.assert_close(
        distance.gather(1, grid.nearest(points, 1, 9) - 9), distance.sort().values[:, :9]
    )


@pytest.mark.parametrize("matcher", [ATSSMatcher(), SCLAMatcher()])
def test_adaptive_matchers_against_a_plain_loop(matcher, device):
    grid, box = pyramid(256), (101.3, 140.9, 120, 30, 8)
    levels = torch.arange(len(grid.strides)).split(grid.sizes)
    distance = (grid.centres - torch.tensor(box[:2])).norm(dim=1)
    cells = torch.cat([level[distance[level].argsort()[:9]] for level in levels])
    ious = np.array([box_iou(anchor, box) for anchor in grid.anchors[cells]])
    threshold = ious.mean() + ious.std()
    if isinstance(matcher, SCLAMatcher):
        threshold = max(threshold * np.exp(-4 / (30 * np.radians(8))), min(threshold, 0.1))
    inside = [box_iou((*centre, 1e-3, 1e-3, 0), box) > 0 for centre in grid.centres[cells]]
    expected = cells[(ious >= threshold) & inside].tolist()
    assert len(expected) > 2
    assert sorted(match(matcher, [box], pyramid(256, device)).cells.tolist()) == sorted(expected)


def test_fixed_thresholds_against_the_whole_matrix(device):
    grid = pyramid(256)
    boxes = torch.tensor([[60.3, 70, 40, 30, 10], [170, 150.4, 70, 60, -20], [201, 27, 9, 3, 0]])
    best, owner = geometry.aligned_iou(boxes[:, None], grid.anchors).max(0)
    objects, cells, (_, ignored) = match(MaxIoUMatcher(), boxes, pyramid(256, device))
    expected = {cell: owner[cell].item() for cell in (best >= 0.5).nonzero()[:, 0].tolist()}
    assert dict(zip(cells.tolist(), objects.tolist(), strict=True)) == expected | {3 * 32 + 25: 2}
    assert sorted(ignored.tolist()) == ((best >= 0.4) & (best < 0.5)).nonzero()[:, 0].tolist()


@pytest.mark.parametrize(
    "matcher", [ATSSMatcher(), SCLAMatcher(), lambda *parts: match_nearest(*parts[:3])]
)
def test_small_neighbours_each_get_a_cell_of_their_own(matcher):
    objects, cells, _ = match(matcher, [(97 + i / 2, 97, 1, 1, 0) for i in range(4)], pyramid(256))
    assert sorted(objects.tolist()) == [0, 1, 2, 3]
    assert len(set(cells.tolist())) == 4


def test_initial_point_assignment_picks_the_level_by_size():
    grid = pyramid(1024)
    boxes = torch.tensor([[500.0, 500, side, side, 0] for side in (5, 63, 65, 300, 2000)])
    objects, cells, _ = match_nearest(boxes, torch.arange(5), grid)
    assert grid.strides[cells[objects.argsort()]].tolist() == [8, 8, 16, 64, 128]


@pytest.mark.parametrize("matcher", [SCLAMatcher(), MaxIoUMatcher()])
def test_memory_follows_the_candidates(matcher):
    grid, boxes = pyramid(1024), crowd(2000)
    assert largest_tensor(lambda: match(matcher, boxes, grid)) < 2000 * len(grid.strides) / 20


@pytest.mark.parametrize("angle", [0, 90])
def test_deltas_do_not_jump_at_an_axis(angle):
    bars = geometry.canonical(torch.tensor([[9.0, 9, 60, 8, angle + turn] for turn in (-1, 1)]))
    before, after = deltas.encode(bars, torch.tensor([[9.0, 9, 32, 32, 0]]))
    assert (after - before).tolist() == approx([0, 0, 0, 0, 2 / 180], abs=1e-6)


def test_deltas():
    prior, box = torch.tensor([[10.0, 10, 40, 20, 90], [10, 0, 80, 20, -80]])
    assert deltas.encode(box, prior).tolist() == approx([0.25, 0, np.log(2), 0, 10 / 180], abs=1e-6)
    boxes = crowd(50, 100)
    priors = (boxes + torch.randn(50, 5)).roll(1, 0)
    decoded = deltas.decode(deltas.encode(boxes, priors), priors)
    assert min(box_iou(*pair) for pair in zip(boxes, decoded, strict=True)) > 0.9999
    assert deltas.decode(torch.full((5,), 99.0), prior)[2].item() == approx(40 * np.exp(4.135))


@pytest.mark.parametrize(("height", "width"), [(6, 5), (1, 1)])
def test_sampled_convolution_is_a_deformable_one(height, width, device):
    conv = SampledConv(64, 3, 12).double()
    feature = torch.randn(2, 64, height, width, dtype=torch.float64, requires_grad=True)
    offsets = (2 * torch.randn(2, 24, height, width, dtype=torch.float64)).requires_grad_()
    # torchvision's taps are (y, x) offsets from a 3 x 4 block, which here starts at each cell.
    weight = conv.mix.weight.view(3, 64, 3, 4)
    expected = deform_conv2d(functional.pad(feature, (0, 3, 0, 2)), offsets, weight, conv.mix.bias)
    block = torch.cartesian_prod(torch.arange(3), torch.arange(4))
    cells = torch.cartesian_prod(torch.arange(height), torch.arange(width))
    points = (offsets.flatten(2).mT.unflatten(2, (12, 2)) + block + cells[:, None] + 0.5).flip(-1)
    wanted = torch.autograd.grad(expected.square().sum(), (feature, offsets))
    result = conv.to(device)(feature.to(device), points.to(device)).cpu()
    torch.testing.assert_close(result, expected)
    torch.testing.assert_close(
        torch.autograd.grad(result.square().sum(), (feature, offsets)), wanted
    )


def test_focal_loss_is_torchvisions():
    logits, background = 3 * torch.randn(2, 30, 4), torch.rand(2, 30) > 0.2
    positives = torch.tensor([0, 1]), torch.tensor([3, 7]), torch.tensor([2, 0])
    background[positives[:2]] = True
    labels = torch.zeros_like(logits).index_put(positives, torch.ones(2))
    expected = sigmoid_focal_loss(logits, labels)[background].sum()
    torch.testing.assert_close(_focal_loss(logits, background, positives), expected)


def test_each_part_is_one_switch():
    switches = [
        "ORIENT.NECK.SCCM",
        False,
        "ORIENT.MATCHER.NAME",
        "MaxIoUMatcher",
        "ORIENT.LOSS.NAME",
        "SmoothL1Loss",
    ]
    none = small_model("soba_R50", *switches)
    every = small_model("soba_R50", "ORIENT.MATCHER.ALPHA", 2, "ORIENT.LOSS.BETA", 5)
    assert [any(isinstance(m, SCCM) for m in model.modules()) for model in (none, every)] == [
        False,
        True,
    ]
    assert (type(none.matcher), type(none.loss)) == (MaxIoUMatcher, SmoothL1Loss)
    assert (every.matcher.alpha, every.loss.beta) == (2, 5)
    assert every.head.strides == [8, 16, 32, 64, 128]
