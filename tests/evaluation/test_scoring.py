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
from d2_orient.data.formats import dota
from d2_orient.data.records import Scene
from d2_orient.evaluation.scoring import Found, score


def row(count):
    return np.array([corners((30 * i, 0, 20, 10, 0)) for i in range(count)]).reshape(-1, 4, 2)


def scene(quads, classes=0, difficult=0, name="a"):
    zeros = np.zeros(len(quads), np.int64)
    return Scene(name, Path(name), 100, 100, np.array(quads), zeros + classes, zeros + difficult)


def ap(truth, quads, classes=("x",)):
    found = Found(np.array(quads), np.linspace(1, 0.1, len(quads)), np.zeros(len(quads), np.int64))
    return score([truth], {"a": found}, classes)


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
        name: Found(row(1) + shift, np.ones(1), np.zeros(1, int))
        for name, shift in zip("ab", (0, 50), strict=True)
    }
    assert score(scenes, found, "x") == score(scenes[::-1], found, "x")


def test_equals_the_official_scorer_on_real_detections(real_data, tmp_path):
    task1 = pytest.importorskip("dotadevkit.evaluate.task1")
    classes, folder, scenes = dota.CLASSES["1.0"], real_data / "dota-results", []
    for path in sorted((folder / "labelTxt").glob("*.txt")):
        quads, names, flags, _ = zip(*dota.parse(path), strict=True)
        indices = [classes.index(name) for name in names]
        scenes.append(scene(np.reshape(quads, (-1, 4, 2)), indices, flags, path.stem))
    (tmp_path / "images.txt").write_text("\n".join(each.name for each in scenes))
    rows = []
    for label, name in enumerate(classes):
        lines = [
            line.split() for line in (folder / f"merged/Task1_{name}.txt").read_text().splitlines()
        ]
        lines = [
            [image, float(s) - 1e-9 * i, *quad] for i, (image, s, *quad) in enumerate(lines)
        ]  # no ties
        (tmp_path / f"{name}.txt").write_text(
            "".join(" ".join(map(str, line)) + "\n" for line in lines)
        )
        rows += [[label, *line] for line in lines]
    found = {}
    for each in scenes:
        own = np.array(
            [[label, *rest] for label, image, *rest in rows if image == each.name], float
        ).reshape(-1, 10)
        found[each.name] = Found(own[:, 2:].reshape(-1, 4, 2), own[:, 1], own[:, 0].astype(int))
    ours = score(scenes, found, classes)["classes"]
    assert len(ours) > 5
    paths = (
        str(tmp_path / "{:s}.txt"),
        str(folder / "labelTxt/{:s}.txt"),
        str(tmp_path / "images.txt"),
    )
    for name, aps in ours.items():
        for key, threshold in ("AP50_voc07", 0.5), ("AP50_voc12", 0.5), ("AP75_voc12", 0.75):
            official = task1.voc_eval(*paths, name, threshold, use_07_metric="07" in key)[2]
            assert aps[key] == approx(100 * official, abs=1e-6), (name, key)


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
