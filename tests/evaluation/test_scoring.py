import json
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.data import DatasetCatalog
from detectron2.structures import Instances, RotatedBoxes
from oracles import corners
from pytest import approx  # noqa: PT013

import d2_orient
from d2_orient.data.records import Scene
from d2_orient.evaluation import analysis
from d2_orient.evaluation.scoring import Matches, PolygonDetections, score
from d2_orient.geometry import polygons


def row(count):
    return np.array([corners((30 * i, 0, 20, 10, 0)) for i in range(count)]).reshape(-1, 4, 2)


def scene(quads, classes=0, difficult=0, name="a"):
    zeros = np.zeros(len(quads), np.int64)
    return Scene(name, Path(name), 100, 100, np.array(quads), zeros + classes, zeros + difficult)


def ap(truth, quads, classes=("x",)):
    found = PolygonDetections(
        np.array(quads), np.linspace(1, 0.1, len(quads)), np.zeros(len(quads), np.int64)
    )
    return score(Matches([truth], {"a": found}, classes))


def test_three_of_ten_score_three_elevenths():
    scores = ap(scene(row(10)), row(3))
    assert (scores["AP50_voc07"], scores["AP50_voc12"]) == approx((300 / 11, 30))


def test_no_cap_on_detections():
    scores = ap(scene(row(2000)), row(2000))
    assert [scores[key] for key in ("AP50_voc07", "AP75_voc12", "AP50_95_voc12")] == approx(
        [100] * 3
    )


def test_a_class_without_detections_scores_zero_and_one_without_objects_is_left_out():
    scores = ap(scene(row(3), [0, 1, 2], [0, 0, 1]), row(1), ("x", "y", "hard", "absent"))
    assert {name: aps["AP50_voc12"] for name, aps in scores["classes"].items()} == {
        "x": 100,
        "y": 0,
    }
    assert scores["AP50_voc12"] == 50


def test_an_iou_of_one_half_is_no_match():
    assert ap(scene(row(1)), [corners((5, 0, 10, 10, 0))])["AP50_voc12"] == 0
    assert ap(scene(row(1)), [corners((4.9, 0, 10.2, 10, 0))])["AP50_voc12"] == 100


def test_difficult_objects_are_neither_found_nor_missed():
    assert ap(scene(row(3), difficult=[2, 0, 1]), row(3)[[0, 0, 1]])["AP50_voc12"] == 100


def test_there_is_no_second_choice():
    truth = scene([corners((0, 0, 20, 10, 0)), corners((2, 0, 20, 10, 0))])
    assert ap(truth, row(1)[[0, 0]])["AP50_voc12"] == 50


def test_ties_do_not_depend_on_the_order_of_images():
    scenes = [scene(row(1), name=name) for name in "ab"]
    found = {
        name: PolygonDetections(row(1) + shift, np.ones(1), np.zeros(1, int))
        for name, shift in zip("ab", (0, 50), strict=True)
    }
    assert score(Matches(scenes, found, "x")) == score(Matches(scenes[::-1], found, "x"))


def test_evaluator(generated, tmp_path):
    evaluator = d2_orient.RotatedDetectionEvaluator("gen_val", tmp_path)
    evaluator.reset()
    for record in DatasetCatalog.get("gen_val"):
        boxes = torch.tensor([each["bbox"] for each in record["annotations"]])
        classes = torch.tensor([each["category_id"] for each in record["annotations"]])
        found = Instances(
            (256, 256),
            pred_boxes=RotatedBoxes(boxes),
            scores=torch.ones(len(boxes)),
            pred_classes=classes,
        )
        evaluator.process([record], [{"instances": found}])
    results = evaluator.evaluate()["bbox"]
    assert (results["AP50_95_voc12"], results["AP50_voc07-ship"]) == approx((100, 100))
    assert json.loads((tmp_path / "scores.json").read_text())["images"] == 4
    assert (tmp_path / "detections.png").stat().st_size > 10_000
    evaluator.reset()
    assert evaluator.evaluate()["bbox"]["AP50_voc12"] == 0


def test_worked_analysis():
    boxes = [(0, 0, 60, 6, 0), (100, 0, 20, 18, 0), (200, 0, 40, 10, 50), (300, 0, 40, 10, 0)]
    truth = scene([corners(box) for box in boxes], [0, 0, 1, 1])
    seen = [(0, 0, 60, 6, 3), (200, 0, 40, 10, 50), (300, 0, 40, 10, 0), (500, 0, 9, 8, 0)]
    found = PolygonDetections(
        np.array([corners(box) for box in seen]),
        np.array([0.9, 0.8, 0.6, 0.2]),
        np.array([0, 1, 0, 1]),
    )
    matches = Matches([truth], {"a": found}, "xy")
    assert analysis.best_threshold(matches) == approx(0.7)
    mistakes = analysis.mistakes(matches, 0.1)
    assert mistakes.confusion.tolist() == [[1, 0, 1], [1, 1, 0], [0, 1, 0]]
    assert (mistakes.missed.tolist(), mistakes.alarms.tolist()) == ([3, 1], [2, 3])
    shapes = analysis.Shapes(matches)
    by_aspect = [(each.objects, each.value) for each in shapes.ap_by("aspect")]
    assert by_aspect == [(1, 0), (0, None), (2, 50), (0, None), (1, 100)]
    assert shapes.ap_by("angle")[3][2:] == (1, 100)
    assert shapes.angle_errors() == approx([3, 0], abs=1e-6)


@pytest.mark.parametrize("layout", ["spread", "in a row", "with strays"])
def test_a_crowd_is_paired_exactly_and_without_comparing_all(layout, monkeypatch):
    reach = torch.tensor([60_000, 1] if layout == "in a row" else [1500, 1500])
    a, b = torch.rand(2, 3000, 1, 2) * reach + torch.rand(2, 3000, 4, 2) * 30
    if layout == "with strays":
        a[0], a[1], b[2], a[3], b[4] = torch.nan, a[1] + 1e9, torch.nan, a[3] * 1e3, b[4] - 1e9
        a[5, 0], b[6, 0], a[7, 0] = -1e4, 1e4, torch.inf
    compared, overlapping = [], polygons._overlapping
    expected = overlapping(polygons.envelopes(a), polygons.envelopes(b))
    monkeypatch.setattr(
        polygons, "_overlapping", lambda a, b: compared.append(len(a) * len(b)) or overlapping(a, b)
    )
    assert torch.equal(torch.stack(polygons.touching_pairs(a, b)), torch.stack(expected))
    assert len(expected[0]) > 1000
    assert sum(compared) < len(a) * len(b) / 4


@pytest.mark.parametrize(("count", "expected"), [(2, 0.409), (100, 0.85)])
def test_a_threshold_from_few_objects_stays_near_the_usual_one(count, expected):
    scores = np.append(np.full(count, 0.9), 0.8)  # the last one is false
    found = PolygonDetections(row(count + 1), scores, np.zeros(count + 1, np.int64))
    matches = Matches([scene(row(count))], {"a": found}, ["x"])
    assert analysis.best_thresholds(matches).overall == approx(expected)
