"""Standalone exports give `Predictor`'s boxes, in a Python without PyTorch."""

import re
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from helpers import command, crowd, refusal

import d2_orient
from d2_orient import geometry
from d2_orient.data.generated import generate_scene
from d2_orient.deploy.standalone import Standalone
from d2_orient.geometry import traceable

ROOT = Path(__file__).parents[2]
FLOAT32 = ["ORIENT.PRECISION", "float32", "MODEL.DEVICE", "cpu"]
NO_TORCH = "import sys; sys.modules['torch'] = None\n"


def scene(height, width):
    return generate_scene(np.random.default_rng(5), 420)[0][:height, :width].copy()


def assert_the_same(expected, boxes, scores, classes, iou=0.99):
    assert len(expected) == len(boxes) > 3
    ours = geometry.polygons_to_boxes(torch.from_numpy(expected.corners)).float()
    overlaps, order = geometry.pairwise_iou(ours, torch.as_tensor(boxes)).max(1)
    assert overlaps.min() > iou
    np.testing.assert_allclose(np.asarray(scores)[order], expected.scores, atol=0.01)
    assert np.asarray(classes)[order].tolist() == expected.found.classes.tolist()


@pytest.mark.parametrize("family", ["surround", "soba"])
def test_the_manuals_lines_give_the_products_boxes(family, trained, tmp_path, capsys):
    fixture = ROOT / "tests/fixtures/0.3.0/soba_reppoints_nano.pth"
    model = trained / "model_final.pth" if family == "surround" else fixture
    command("export", model, "--standalone", "--output", tmp_path / "standalone.onnx")
    cv2.imwrite(str(tmp_path / "image.png"), scene(333, 401)[..., ::-1])
    (code,) = re.findall(r"```py\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.S)
    code += "np.savez('found', boxes, scores, classes)\n"
    code += "assert session.run(None, {'image': image[:1, :1] * 0})[0].shape[1] == 5"
    subprocess.run([sys.executable, "-c", NO_TORCH + code], cwd=tmp_path, check=True)
    (expected,) = d2_orient.Predictor(model, opts=FLOAT32)(tmp_path / "image.png")
    assert_the_same(expected, *np.load(tmp_path / "found.npz").values())
    words = tmp_path / "standalone.onnx", tmp_path / "image.png", "--output", tmp_path / "a.csv"
    assert "without --standalone" in refusal(capsys, "predict", *words)


@pytest.mark.parametrize(
    "opts",
    [
        ["ORIENT.INPUT.LEVELS", 4, "ORIENT.INPUT.HANDOVER", 30],
        ["ORIENT.INPUT.LEVELS", 2, "ORIENT.INPUT.SCALE", 0.83],
        ["ORIENT.TEST.SCALES", (0.5, 1.0)],
        ["ORIENT.INPUT.LONGER_SIDE", 450, "ORIENT.WINDOW.PADDED", True],
    ],
)
def test_the_graph_cuts_an_image_as_a_search_does(trained, opts):
    predictor = d2_orient.Predictor(
        trained / "model_final.pth", score_threshold=0.45, opts=[*FLOAT32, *opts]
    )
    with torch.no_grad():
        found = Standalone(predictor.model, [0.45] * 3)(torch.from_numpy(scene(411, 387)))
    assert_the_same(*predictor(scene(411, 387)), *found)


@pytest.mark.parametrize("count", [0, 1, 600])
def test_suppression_in_whole_tensors_is_the_greedy_one(count):
    boxes, classes = crowd(count, 200) - torch.tensor([30, 30, 0, 0, 0]), torch.randint(2, (count,))
    owner, _ = traceable.keepers(boxes, classes, 0.2)
    kept = geometry.nms(boxes, -torch.arange(count).float(), 0.2, classes)
    assert owner.unique().tolist() == kept.tolist()
