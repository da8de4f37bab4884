"""Surround-Net against values worked by hand from its formulas."""

import math

import numpy as np
import pytest
import torch
from helpers import crowd, largest_tensor, sample, small_model, targets
from oracles import box_iou
from pytest import approx  # noqa: PT013

from d2_orient import geometry
from d2_orient.modeling.surround import (
    BranchQualityLoss,
    EllipseMatcher,
    SurroundLoss,
    SurroundMatcher,
    SurroundOutputs,
    coder,
    losses,
)
from d2_orient.modeling.surround.attention_loss import mask_target, mask_terms


def logit(p):
    return math.log(p / (1 - p))


@pytest.mark.parametrize(
    ("box", "size", "ratios", "ious"),
    [
        ((40, 10, 0), (40, 10), (0, 0), (0, 0, 1, 1)),
        ((40, 10, 10), (41.128792, 16.794005), (0.042221, 0.413596), (0.7113, 0.3414, 0.4986, 1)),
        ((40, 10, 30), (39.641016, 28.660254), (0.126132, 0.302169), (1, 0.1687, 0.3533, 0.4857)),
        ((40, 10, -30), (39.641016, 28.660254), (0.126132, 0.302169), (0.1687, 1, 0.4857, 0.3533)),
        ((40, 10, 45), (35.355339, 35.355339), (0.2, 0.2), (1, 0.1429, 0.3736, 0.3736)),
        ((20, 20, 45), (28.284271, 28.284271), (0.5, 0.5), (1, 1, 1, 1)),
    ],
)
def test_encoding(box, size, ratios, ious, device):
    boxes = torch.tensor([[0, 0, *box]], dtype=torch.float64, device=device)
    bounds, found, branches = coder.encode(boxes)
    assert (bounds[0, 2:] - bounds[0, :2]).tolist() == approx(size, abs=1e-6)
    assert found[0].tolist() == approx(ratios, abs=1e-6)
    assert coder.branch_ious(bounds, found, boxes)[0].tolist() == approx(ious, abs=1e-4)
    assert ious[branches.item()] == 1


def test_every_rectangle_survives_the_round_trip():
    boxes = crowd(300).double()
    boxes[:9, 4] = torch.arange(-180, 181, 45)
    decoded = coder.fit_rectangles(coder.parallelograms(*coder.encode(boxes)))
    assert min(box_iou(*pair) for pair in zip(boxes, decoded, strict=True)) > 1 - 1e-9


@pytest.mark.parametrize(("aspect", "iou"), [(2, 0.914), (5, 0.862), (10, 0.767), (20, 0.573)])
def test_thin_diagonal_boxes_are_fragile(aspect, iou):
    box = torch.tensor([[0.0, 0, 10 * aspect, 10, 45]])
    bounds, ratios, _ = coder.encode(box)
    assert coder.branch_ious(bounds, ratios - 0.02, box)[0, 0] == approx(iou, abs=1e-3)


def test_rectangle_fit():
    shape = coder.parallelograms(
        torch.tensor([[0.0, 0, 40, 20]]), torch.tensor([[0.1, 0.3]]), torch.tensor([0])
    )
    np.testing.assert_allclose(shape[0], [(36, 0), (40, 6), (4, 20), (0, 14)], atol=1e-5)
    assert coder.fit_rectangles(shape)[0].tolist() == approx(
        (20, 10, 38.626416, 7.041813, 21.2505), abs=1e-4
    )


@pytest.mark.parametrize(
    ("side", "cells"), [(3, 1), (8, 1), (12, 9), (16, 9), (32, 21), (64, 45), (256, 97)]
)
def test_number_of_positives(side, cells):
    truth = targets([(130, 130, 2 * side, side, 0)])
    assert len(SurroundMatcher()(truth, 4, 64, 64).cells) == cells
    assert SurroundMatcher(dense=False)(truth, 4, 64, 64).cells.tolist() == [[32, 32]]


def test_kernel():
    closeness = SurroundMatcher()(targets([(131, 129, 40, 16, 0)]), 4, 64, 64).closeness
    assert closeness.sort(descending=True).values[:5].tolist() == approx(
        [1] + [0.043937] * 4, abs=1e-6
    )


@pytest.mark.parametrize("matcher", [SurroundMatcher(), EllipseMatcher()])
def test_a_contested_cell_goes_to_the_closer_then_the_smaller_object(matcher):
    truth = targets([(130, 130, 80, 64, 0), (130, 130, 8, 4, 0), (134, 130, 90, 64, 0)])
    objects, cells, _ = matcher(truth, 4, 64, 64)
    owners = dict(zip(map(tuple, cells.tolist()), objects.tolist(), strict=True))
    assert len(owners) == len(cells)
    assert [owners[x, 32] for x in (31, 32, 33, 34)] == [0, 1, 2, 2]


def test_ellipse_positives_lie_along_a_slender_object():
    truth = targets([(128, 128, 160, 7, 30)])
    cells = EllipseMatcher()(truth, 4, 64, 64).cells
    along, across = geometry.into_frame((cells[None] + 0.5) * 4, truth.boxes)[0].abs().unbind(1)
    assert 12 <= len(cells) <= 20
    assert along.max() > 25
    assert across.max() < 3.5


def test_a_span_gives_a_tiny_object_the_cells_around_it():
    truth = targets([(128, 128, 6, 3, 30)])
    assert EllipseMatcher()(truth, 8, 32, 32).cells.tolist() == [[16, 16]]
    cells = EllipseMatcher(span=2.2)(truth, 8, 32, 32).cells.tolist()
    assert sorted(cells) == [[15, 15], [15, 16], [16, 15], [16, 16]]


@pytest.mark.parametrize(
    ("head", "spans"), [("CompactSurroundHead", True), ("SurroundHead", False)]
)
def test_only_a_head_that_can_centre_gets_a_span(head, spans):
    assert bool(small_model("surround_nano", "ORIENT.HEAD.NAME", head).matcher.span) == spans


def test_a_centred_cell_describes_a_box_that_it_lies_outside():
    shape = torch.tensor([1.5, -1, math.log(0.5), math.log(2), 0, 0])
    outputs = constant_outputs(shape)._replace(centred=True)
    bounds, _ = outputs.boxes_at(0, torch.tensor([[10, 5]]))
    assert bounds[0].tolist() == approx([47, 14, 49, 22])


@pytest.mark.parametrize("matcher", [SurroundMatcher(), EllipseMatcher()])
def test_memory_follows_the_candidates(matcher):
    truth = targets(crowd(2000), 1024)
    assert largest_tensor(lambda: matcher(truth, 4, 256, 256)) < 2000 * 256**2 / 100


def test_heat_terms():
    place = (torch.zeros(4).long(), torch.zeros(4).long(), torch.arange(4), torch.zeros(4).long())
    pairs, counted = losses.Pairs(place, *[None] * 6), torch.ones(1, 10, 10, dtype=torch.bool)
    branches = torch.zeros(4, 4, dtype=torch.bool)

    def loss_with(x):
        logits = torch.full((1, 10, 10, 1, 4), -30.0)
        logits[0, 0, x, 0, 0] = logit(0.6)
        return losses.heat_loss(logits, counted, pairs, branches, torch.full((4, 4), 0.8)).item()

    assert loss_with(9) == approx(0.059975, abs=1e-6)
    branches[0, 0] = True
    assert loss_with(0) == approx(0.473535, abs=1e-6)


def test_mask():
    target, peaks = mask_target(targets([(102, 102, 40, 16, 0)]), 4, 64, 64)
    assert peaks.sum() == 5
    assert [target[0, 25, 25], target[0, 23, 20], target[0, 25, 26]] == approx(
        [1, 0.5, 0.043937], abs=1e-6
    )
    terms = mask_terms(
        torch.full((2,), logit(0.2)), torch.full((2,), 0.5), torch.tensor([True, False])
    )
    assert terms.tolist() == approx([0.082466, 0.5**4 * 0.04 * -math.log(0.8)], abs=1e-6)


def test_worked_object():
    box = torch.tensor([[100, 100, 40, 10, -30]], dtype=torch.float64)
    truth = coder.encode(box)
    ratios = torch.full((1, 2), 0.25, dtype=torch.float64, requires_grad=True)
    pairs, loss, one = (
        losses.Pairs(None, truth[0], ratios, box, *truth),
        SurroundLoss(),
        torch.ones(1),
    )
    assert coder.branch_ious(truth[0], ratios, box)[0, 1].item() == approx(0.785401, abs=1e-6)
    quality = loss.quality(pairs, one, one)
    assert quality[0, 1].item() == approx(0.967810, abs=1e-6)
    assert not quality.requires_grad
    assert SurroundLoss(surround_iou=False).ratio_terms(pairs).item() == approx(0.009032, abs=1e-6)
    term = loss.ratio_terms(pairs)
    term.backward()
    assert term.item() == approx(0.299661, abs=1e-6)
    assert ratios.grad[0].tolist() == approx([4.109447, -1.730775], abs=1e-5)
    assert losses.right_angle_terms(truth[0], ratios).item() == approx(0.015321, abs=1e-6)


def constant_outputs(shape, heat=0.0):
    return SurroundOutputs(torch.full((1, 64, 64, 4), heat), shape.expand(1, 64, 64, 6), None, 4)


@pytest.mark.parametrize("loss", [SurroundLoss(), BranchQualityLoss()])
@pytest.mark.parametrize("angle", [0, 90])
def test_loss_and_decoding_are_continuous_through_the_axes(loss, angle):
    outputs, totals, decoded = constant_outputs(torch.tensor([2.4, 2.2, 2.3, 2.1, -6, -6])), [], []
    for turn in -0.01, 0, 0.01:
        truth = targets([(130, 130, 100, 50, angle + turn)])
        totals.append(
            sum(loss(outputs, truth, SurroundMatcher()(truth, 4, 64, 64)).values()).item()
        )
        decoded.append(coder.fit_rectangles(coder.parallelograms(*coder.encode(truth.boxes)))[0])
    assert totals == approx([totals[1]] * 3, rel=2e-3)
    assert box_iou(decoded[0], decoded[2]) > 0.999


@pytest.mark.parametrize("loss", [SurroundLoss(), BranchQualityLoss()])
def test_ignored_cells_are_not_taught_as_background(loss):
    truth, outputs = targets([]), constant_outputs(torch.zeros(6))
    truth.ignore[:, :128] = True
    outputs.heat.requires_grad_()
    loss(outputs, truth, SurroundMatcher()(truth, 4, 64, 64))["loss_heat"].backward()
    assert not outputs.heat.grad[0, :32].any()
    assert (outputs.heat.grad[0, 32:] > 0).all()


def test_initial_outputs():
    model = small_model("surround_R50")
    outputs = model.network(model.batch([torch.rand(3, 90, 90)]))
    assert outputs.heat.shape == (1, 24, 24, 8)
    assert outputs.heat.sigmoid().mean().item() == approx(0.01, abs=1e-3)
    assert outputs.mask.sigmoid().mean().item() == approx(0.01, abs=1e-3)
    bounds, ratios = outputs.boxes_at(0, torch.tensor([[10, 5]]))
    assert bounds[0].tolist() == approx([26, 6, 58, 38], abs=1.5)
    assert ratios[0].tolist() == approx([0.25, 0.25], abs=0.02)


@pytest.mark.parametrize(
    ("key", "value", "gone"),
    [
        ("HEAD.ATTENTION", False, {"loss_mask"}),
        ("LOSS.RIGHT_ANGLE", False, {"loss_right_angle"}),
        ("LOSS.PRODUCT", True, {"loss_mask", "loss_right_angle"}),
        ("MATCHER.DENSE", False, set()),
        ("LOSS.SURROUND_IOU", False, set()),
        ("LOSS.LAMBDA", 2, set()),
        ("LOSS.ALPHA2", 0.1, set()),
        ("LOSS.ALPHA3", 0.1, set()),
    ],
)
def test_each_ablation_is_a_switch(key, value, gone):
    batch, results = [sample([(48, 48, 60, 24, 30)])], []
    for opts in [], [f"ORIENT.{key}", value]:
        torch.manual_seed(0)
        results.append(small_model("surround_R50", *opts)(batch))
    assert set(results[0]) - set(results[1]) == gone
    assert sum(results[0].values()) != sum(results[1].values())


@pytest.mark.parametrize(("masked", "angle"), [("", 45), ("a", -45), ("ab", None)])
def test_branch_masking_and_padding(masked, angle):
    outputs = constant_outputs(torch.tensor([1.5] * 4 + [logit(0.4)] * 2), -9.0)
    outputs.heat[0, [5, 30], 5, :2] = torch.tensor([2.0, 1.0])  # row 30 is padding
    model = small_model("surround_nano", "ORIENT.TEST.MASKED_BRANCHES", masked)
    assert model.decode(outputs, 0, 100, 100).boxes[:, 4].tolist() == approx(
        [angle] if angle else []
    )
