"""Several ``--data`` folders, ``--classes`` and ``--rename``."""

import json
import shutil

import pytest
import torch
from helpers import QUICK, SMALL_MODELS, command, refusal, sample, small_model, write_text
from torch.utils._pytree import tree_leaves

from d2_orient import Trainer, checkpoint, load_config
from d2_orient.data.formats import read_dataset


@pytest.fixture
def boats(generated, tmp_path):
    """The generated set under its own folder name, with only its ships labelled, as boats."""
    folder = shutil.copytree(generated, tmp_path / "other/gen")
    for labels in folder.glob("*/labelTxt/*.txt"):
        rows = [row for row in labels.read_text().splitlines() if " ship " in row]
        write_text(labels, "\n".join(rows).replace(" ship ", " boat "))
    (folder / "classes.txt").unlink(missing_ok=True)
    return folder


def test_all_folders_are_trained_on_and_scored(generated, boats, tmp_path):
    words = ["train", "--config-file", "surround_nano", "--data", generated, "--data", boats]
    words += ["--rename", "boat=ship", "--classes", "vehicle", "ship"]
    command(*words, *QUICK, "SOLVER.MAX_ITER", 2, "OUTPUT_DIR", run := tmp_path / "run")
    assert checkpoint.read(run / "model_final.pth")["classes"] == ["vehicle", "ship"]
    assert load_config(run / "config.yaml").DATASETS.TRAIN == ("gen_train", "gen_2_train")
    assert sorted(path.name for path in run.glob("inference/*")) == ["gen_2_val", "gen_val"]
    shutil.rmtree(run / "inference")
    command("train", "--config-file", run / "config.yaml", "--eval-only", "--resume")
    assert len(list(run.glob("inference/*/scores.json"))) == 2


def test_a_sets_windows_say_which_classes_it_does_not_label(generated, boats, tmp_path):
    opts = [*QUICK, "ORIENT.DATA.PATH", generated, "ORIENT.DATA.MORE_PATHS", [str(boats)]]
    opts += ["ORIENT.DATA.RENAME", "boat=ship", "ORIENT.AUGMENT.MOSAIC", 0, "OUTPUT_DIR", tmp_path]
    loader = Trainer(load_config("surround_nano", opts=opts)).data_loader
    windows = [window for step in range(20) for window in loader.batch(step)]
    partial = [window for window in windows if "ceilings" in window]
    assert 0 < len(partial) < len(windows)
    for window in partial:
        assert (window["ceilings"] == torch.tensor([0, 1, 0])).all()
        assert (window["instances"].gt_classes == 1).all()


@pytest.mark.parametrize("name", SMALL_MODELS)
def test_an_unlabelled_class_is_not_taught_as_background(name):
    model, inputs = small_model(name), [sample([[40, 40, 30, 12, 20]]) for _ in range(2)]
    layer = next(m for m in model.head.modules() if getattr(m, "per_class", 0))
    rows = slice(layer.per_class, 2 * layer.per_class)
    for unlabelled in False, True:
        mask = torch.tensor([1.0, not unlabelled]).expand(12, 12, 2)
        model.zero_grad()
        sum(tree_leaves(model([x | {"ceilings": mask} for x in inputs]))).backward()
        assert layer.bias.grad[: layer.per_class].any()
        assert layer.bias.grad[rows].any() != unlabelled


def test_check_convert_and_evaluate_take_the_same_flags(generated, trained, tmp_path, capsys):
    flags = "--rename", "plane=vehicle", "--classes", "vehicle"
    every = read_dataset(generated)
    count = sum((scene.classes != every.classes.index("ship")).sum() for scene in every.scenes)
    command("check", generated, *flags, "--json", tmp_path / "check.json")
    assert json.loads((tmp_path / "check.json").read_text())["objects"] == count
    command("convert", generated, "--to", "coco", "--output", tmp_path / "coco", *flags)
    copy = read_dataset(tmp_path / "coco")
    assert (copy.classes, sum(len(scene.quads) for scene in copy.scenes)) == (("vehicle",), count)
    found, model = tmp_path / "found", trained / "model_final.pth"
    command("predict", model, generated / "val/images", "--output", found)
    words = "evaluate", "--labels", generated, "--detections", found
    command(*words, "--classes", "ship", "--json", tmp_path / "scores.json")
    assert list(json.loads((tmp_path / "scores.json").read_text())["classes"]) == ["ship"]
    assert "'shop'" in refusal(capsys, *words, "--classes", "shop")
    assert "OLD=NEW" in refusal(capsys, "check", generated, "--rename", "ship")


def test_evaluate_compares_runs_and_tells_of_partial_ones(generated, trained, tmp_path, capsys):
    images, model = generated / "val/images", trained / "model_final.pth"
    runs = {"all": images, "<one>": images / "val_000.png"}
    for name, inputs in runs.items():
        command("predict", model, inputs, "--output", tmp_path / name)
    outputs = "--json", tmp_path / "scores.json", "--report", tmp_path
    command(
        "evaluate", "--labels", generated, "--detections", *map(tmp_path.joinpath, runs), *outputs
    )
    whole, part = json.loads((tmp_path / "scores.json").read_text()).values()
    assert whole["AP50_voc12"] > part["AP50_voc12"]
    assert (whole.get("images_without_detections"), part["images_without_detections"]) == (None, 3)
    assert "covers only some of the images: 3 of the 4" in capsys.readouterr().out
    page = (tmp_path / "report.html").read_text()
    assert (page.count("Confusion matrix"), "<th>&lt;one&gt;</th>" in page) == (2, True)
