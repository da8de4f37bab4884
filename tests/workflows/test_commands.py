import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import cv2
import pytest
from detectron2.engine import DefaultPredictor
from detectron2.structures import RotatedBoxes
from helpers import OFFLINE, QUICK, write_text

import d2_orient
from d2_orient import checkpoint
from d2_orient.cli import main
from d2_orient.config import shipped_configs
from d2_orient.data.generated import write_dataset
from d2_orient.workflows import demo
from d2_orient.workflows.evaluate import evaluate

ROOT = Path(__file__).parents[2]


def run(*words, config="surround_nano"):
    main(["train", "--config-file", *map(str, [config, *words])])


def refusal(capsys, *words, **options):
    with pytest.raises(SystemExit) as stop:
        run(*words, **options)
    assert stop.value.code == 1
    return capsys.readouterr().err


def scores(folder, name="gen_val"):
    return json.loads((folder / "inference" / name / "scores.json").read_text())


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    root = tmp_path_factory.mktemp("data") / "tiny"
    write_dataset(root, {"train": 3, "val": 1}, size=128)
    return root


@pytest.mark.parametrize("name", shipped_configs())
def test_every_config_trains_scores_and_predicts(name, tiny, tmp_path, device):
    small = ["ORIENT.INPUT.LONGER_SIDE", 96, "MODEL.DEVICE", device]
    small += ["ORIENT.WINDOW.SIZE", 128, "ORIENT.WINDOW.OVERLAP", 32]
    run("--data", tiny, *QUICK, *small, "SOLVER.MAX_ITER", 2, "OUTPUT_DIR", tmp_path, config=name)
    assert scores(tmp_path, "tiny_val")["images"] == 1
    cfg = d2_orient.load_config(
        name, tmp_path / "model_final.pth", ["ORIENT.TEST.SCORE_THRESHOLD", 0, *small]
    )
    instances = DefaultPredictor(cfg)(cv2.imread(str(tiny / "val/images/val_000.png")))["instances"]
    shutil.rmtree(tmp_path)  # the large models' checkpoints add up to gigabytes
    assert isinstance(instances.pred_boxes, RotatedBoxes)
    assert len(instances)


def test_a_runs_config_scores_alike_in_a_fresh_process(trained, tmp_path):
    command = [
        sys.executable,
        ROOT / "tools/train_net.py",
        "--config-file",
        trained / "config.yaml",
    ]
    weights = ["MODEL.WEIGHTS", trained / "model_final.pth"]
    done = subprocess.run(
        [*command, "--eval-only", *weights, "OUTPUT_DIR", tmp_path], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    assert scores(tmp_path) == scores(trained)


def test_test_is_scored_once_and_choices_use_a_hold_out(generated, tmp_path):
    shutil.copytree(generated / "train", tmp_path / "own/train")
    shutil.copytree(generated / "val", tmp_path / "own/test")
    opts = [*QUICK, "SOLVER.MAX_ITER", 4, "TEST.EVAL_PERIOD", 2, "OUTPUT_DIR", tmp_path]
    run("--data", tmp_path / "own", *opts)
    log = (tmp_path / "log.txt").read_text()
    assert (log.count("own_train_holdout: 1 images"), log.count("own_test: 4 images")) == (2, 1)


def test_minutes_set_the_schedule_unless_the_user_does(generated, tmp_path):
    run("--data", generated, "--minutes", 1e-4, *QUICK, "OUTPUT_DIR", tmp_path / "a")
    assert d2_orient.load_config(tmp_path / "a/config.yaml").SOLVER.MAX_ITER == 1
    run("--data", generated, "--resume", *QUICK, "OUTPUT_DIR", tmp_path / "a")
    assert checkpoint.read(tmp_path / "a/model_final.pth")["iteration"] == 0
    run(
        "--data",
        generated,
        *QUICK,
        "SOLVER.MAX_ITER",
        3,
        "--minutes",
        1e-4,
        "OUTPUT_DIR",
        tmp_path / "b",
    )
    assert checkpoint.read(tmp_path / "b/model_final.pth")["iteration"] == 2


def test_refusals(generated, trained, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DETECTRON2_DATASETS", raising=False)
    weights = ["MODEL.WEIGHTS", trained / "model_final.pth"]
    assert f"expected in {tmp_path}/datasets/dota" in refusal(capsys, *OFFLINE)
    assert "is not a folder" in refusal(capsys, "--data", "nowhere")
    assert "needs weights" in refusal(capsys, "--data", generated, "--eval-only")
    assert "another model" in refusal(
        capsys, "--data", generated, "--eval-only", *weights, config="soba_nano"
    )
    assert "--resume" in refusal(capsys, "--data", generated, "OUTPUT_DIR", trained)
    assert "--dist-url" in refusal(capsys, "--num-machines", 2)
    shutil.copytree(generated, "other")
    write_text(tmp_path / "other/val/labelTxt/val_001.txt", "0 0 9 0 9 9 0 9 bridge")
    assert "class 'bridge'" in refusal(capsys, "--data", "other", "--eval-only", *weights)
    write_text(tmp_path / "other/val/labelTxt/val_001.txt", "\n0 0 9 0")
    assert "val_001.txt:2" in refusal(capsys, "--data", "other", *OFFLINE)


def test_a_damaged_image_in_a_worker_is_named(tiny, tmp_path, capsys):
    shutil.copytree(tiny, tmp_path / "data")
    for image in (tmp_path / "data/train/images").iterdir():
        image.write_bytes(image.read_bytes()[:200])
    message = refusal(
        capsys,
        "--data",
        tmp_path / "data",
        *QUICK,
        "DATALOADER.NUM_WORKERS",
        1,
        "OUTPUT_DIR",
        tmp_path,
    )
    assert "cannot be read as an image" in message
    assert "Traceback" not in message


def test_the_demo_replaces_only_its_own_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(demo, "SCENES", {"train": 3, "val": 1})
    command = ["demo", "--minutes", "0.001", "--output", str(tmp_path)]
    notes = write_text(tmp_path / "train/notes.txt", "mine")
    with pytest.raises(SystemExit):
        main(command)
    assert notes.read_text() == "mine"
    shutil.rmtree(notes.parent)
    for _ in range(2):
        main(command)
    assert "AP50 on unseen generated scenes" in capsys.readouterr().out
    assert cv2.imread(str(tmp_path / "detections.png")).any()
    assert json.loads((tmp_path / "map/objects.geojson").read_text())["type"] == "FeatureCollection"
    assert d2_orient.load_config(weights=tmp_path / "model_final.pth").ORIENT.CLASSES[0] == "plane"


def test_an_unlabelled_test_split_gives_a_submission(generated, trained, tmp_path):
    shutil.copytree(generated / "val/images", tmp_path / "own/test/images")
    shutil.copytree(generated / "train", tmp_path / "own/train")
    weights = ["MODEL.WEIGHTS", trained / "model_final.pth"]
    run("--data", tmp_path / "own", "--eval-only", *weights, "OUTPUT_DIR", tmp_path)
    with zipfile.ZipFile(tmp_path / "inference/own_test/Task1.zip") as archive:
        assert archive.namelist() == ["Task1_plane.txt", "Task1_ship.txt", "Task1_vehicle.txt"]
        archive.extractall(tmp_path / "unpacked")
    found = evaluate(generated, tmp_path / "unpacked")
    assert found["AP50_voc12"] == pytest.approx(scores(trained)["AP50_voc12"], abs=0.01)
