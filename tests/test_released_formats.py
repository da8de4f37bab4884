"""Files that released versions wrote still open and predict alike. Never regenerate them.

Each was trained on generated scenes, and its JSON is what that version found: `format_1` by 0.1.0,
and the folder `0.3.0` by that version, from its four compact configs with narrower layers.
"""

import json
import pickle
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from detectron2.engine import DefaultPredictor
from helpers import refusal, write_text

import d2_orient
from d2_orient import checkpoint, geometry
from d2_orient.workflows.train import train

FIXTURES = Path(__file__).parent / "fixtures"
EXPECTED = json.loads((FIXTURES / "format_1.json").read_text())
FLOAT32 = ["ORIENT.PRECISION", "float32", "MODEL.DEVICE", "cpu"]
ITS_TRUNK = ["ORIENT.BACKBONE.NAME", "mobilenetv4_conv_small_050"]


@pytest.mark.parametrize("name", ["format_1.pth", "format_1.onnx"])
def test_predict(name):
    (scene,) = d2_orient.predict(
        FIXTURES / name, FIXTURES / "scene.png", score_threshold=0.05, opts=FLOAT32
    )
    corners = geometry.boxes_to_polygons(torch.tensor(EXPECTED["boxes"]))
    np.testing.assert_allclose(scene.corners[:5], corners, atol=0.01)
    assert scene.scores[:5] == pytest.approx(EXPECTED["scores"], abs=1e-4)


def test_default_predictor_with_todays_config():
    opts = [*FLOAT32, *ITS_TRUNK, "ORIENT.TEST.SCORE_THRESHOLD", 0.05]
    cfg = d2_orient.load_config("surround_nano", FIXTURES / "format_1.pth", opts)
    instances = DefaultPredictor(cfg)(cv2.imread(str(FIXTURES / "scene.png")))["instances"][:5]
    assert instances.pred_classes.tolist() == EXPECTED["classes"]
    np.testing.assert_allclose(instances.pred_boxes.tensor, EXPECTED["boxes"], atol=0.01)


def test_resume(generated, tmp_path):
    shutil.copy(FIXTURES / "format_1.pth", tmp_path / "model_final.pth")
    opts = [*ITS_TRUNK, "ORIENT.BACKBONE.PRETRAINED", False, "SOLVER.MAX_ITER", 402]
    results = train("surround_nano", [*opts, "OUTPUT_DIR", tmp_path], data=generated, resume=True)
    assert checkpoint.read(tmp_path / "model_final.pth")["iteration"] == 401
    assert results["gen_val"]["bbox"]["AP50_voc12"] > 20


COMPACT = json.loads((FIXTURES / "0.3.0/expected.json").read_text())


@pytest.mark.parametrize("suffix", [".pth", ".onnx"])
@pytest.mark.parametrize("name", COMPACT)
def test_each_compact_config_predicts_as_it_did(name, suffix):
    model, expected = FIXTURES / "0.3.0" / (name + suffix), COMPACT[name]
    (scene,) = d2_orient.predict(model, FIXTURES / "scene.png", score_threshold=0.1, opts=FLOAT32)
    assert scene.classes[:3] == expected["classes"]
    assert scene.scores[:3] == pytest.approx(expected["scores"], abs=1e-4)
    np.testing.assert_allclose(scene.corners[:3], expected["corners"], atol=0.01)


@pytest.mark.parametrize("name", COMPACT)
def test_each_compact_config_resumes(name, generated, tmp_path):
    earlier = torch.load(shutil.copy(FIXTURES / f"0.3.0/{name}.pth", tmp_path / "model_final.pth"))
    opts = [*ITS_TRUNK, "SOLVER.MAX_ITER", 252, "ORIENT.SOLVER.AVERAGE", 0, "OUTPUT_DIR", tmp_path]
    results = train(name, opts, data=generated, resume=True)
    assert results["gen_val"]["bbox"]["AP50_voc12"] > 60
    state = checkpoint.read(tmp_path / "model_final.pth")["trainer"]["optimizer"]["state"]
    assert len(state) == sum(len(part["state"]) for part in earlier["trainer"]["optimizers"])
    assert state[0]["step"] == 252


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_opening_a_file_runs_no_code_from_it(tmp_path, capsys):
    sprung, rest = tmp_path / "sprung", [FIXTURES / "scene.png", "--output", tmp_path / "out.csv"]
    torch.save({"format_version": 1, "model": Trap(sprung), "config": {}}, tmp_path / "a.pth")
    for name in "a.pkl", "a.onnx":
        write_text(tmp_path / name, pickle.dumps(Trap(sprung)))
    for name in "a.pth", "a.pkl", "a.onnx":
        assert "is damaged, or" in refusal(capsys, "predict", tmp_path / name, *rest)
    tag = f"!!python/object/apply:builtins.open ['{sprung}', w]"
    config = write_text(tmp_path / "data/data.yaml", f"names: {tag}")
    assert "not plain YAML" in refusal(capsys, "train", "--config-file", config)
    write_text(tmp_path / "data/labels/a.txt", "5 0.1 0.1 0.2 0.2")
    assert "error" in refusal(
        capsys,
        "train",
        "--config-file",
        "soba_nano",
        "--data",
        config.parent,
        "OUTPUT_DIR",
        tmp_path,
    )
    assert not sprung.exists()
