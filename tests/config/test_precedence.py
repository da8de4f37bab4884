"""Every entry point completes a config by one rule."""

import cv2
import numpy as np
import pytest
import torch
import yaml
from detectron2.config import CfgNode, get_cfg
from detectron2.engine import DefaultPredictor
from helpers import QUICK, command, write_text

import d2_orient
from d2_orient import ConfigError, Trainer, WeightsError, checkpoint, geometry, load_config
from d2_orient.config import shipped_configs

FLOAT32 = ["ORIENT.PRECISION", "float32", "MODEL.DEVICE", "cpu"]


def merged(path, *opts):
    cfg = get_cfg()
    cfg.merge_from_file(str(shipped_configs().get(path, path)))
    cfg.merge_from_list(list(opts))
    return cfg


@pytest.fixture
def weights(trained):
    return str(trained / "model_final.pth")


@pytest.fixture
def image(generated):
    return cv2.imread(str(generated / "val/images/val_000.png"))


def test_all_entry_points_give_the_same_boxes(weights, image, tmp_path):
    stored = torch.load(weights)
    stored["config"] |= {"ORIENT.INPUT.LONGER_SIDE": 256, "ORIENT.TEST.NMS_THRESHOLD": 0.2}
    torch.save(stored, model := tmp_path / "model.pth")
    image = image.repeat(2, 0).repeat(2, 1)
    cv2.imwrite(str(file := tmp_path / "a.png"), image)
    command("export", model, "--output", exported := tmp_path / "model.onnx")
    command("predict", model, file, "--output", table := tmp_path / "a.csv", *FLOAT32)

    def by_detectron2(cfg):
        found = DefaultPredictor(cfg)(image)["instances"]
        found = found[found.scores >= stored["score_threshold"]]
        return geometry.boxes_to_polygons(found.pred_boxes.tensor).numpy()

    corners = {
        "command": np.loadtxt(table, delimiter=",", skiprows=1, usecols=range(3, 11)).reshape(
            -1, 4, 2
        ),
        "load_config": by_detectron2(load_config("surround_nano", model, FLOAT32)),
        "weights alone": by_detectron2(load_config(None, model, FLOAT32)),
        "get_cfg": by_detectron2(merged("surround_nano", "MODEL.WEIGHTS", str(model), *FLOAT32)),
        "export": d2_orient.Predictor(exported, opts=FLOAT32)(file)[0].corners,
    }
    expected = d2_orient.Predictor(model, opts=FLOAT32)(image[..., ::-1])[0].corners
    assert len(expected) > 2
    for name, found in corners.items():
        np.testing.assert_allclose(found, expected, atol=0.02, err_msg=name)


def test_one_yaml_gives_one_rate(tmp_path):
    base = shipped_configs()["soba_R50"]
    path = write_text(tmp_path / "a.yaml", f"_BASE_: {base}\nSOLVER: {{IMS_PER_BATCH: 2}}")
    assert merged(path).SOLVER == load_config(path).SOLVER


def test_an_explicit_key_is_never_overwritten_by_a_checkpoint(weights, generated, tmp_path):
    opts = [*QUICK, "ORIENT.HEAD.CHANNELS", 24, "ORIENT.DATA.PATH", generated]
    cfg = load_config("surround_nano", weights, [*opts, "OUTPUT_DIR", tmp_path])
    assert cfg.ORIENT.HEAD.CHANNELS == Trainer(cfg).model.head.output.in_channels == 24
    with pytest.raises(WeightsError, match=r"HEAD\.CHANNELS is \d+ there and 24 here"):
        DefaultPredictor(cfg)


def test_fine_tuning_onto_new_classes_works_from_python(weights, generated, tmp_path):
    opts = [*QUICK, "ORIENT.DATA.PATH", generated, "ORIENT.DATA.RENAME", "ship=boat"]
    cfg = load_config("surround_nano", weights, [*opts, "SOLVER.MAX_ITER", 1])
    cfg.OUTPUT_DIR = str(tmp_path)
    Trainer(cfg).train()
    assert checkpoint.read(tmp_path / "model_final.pth")["classes"] == ["plane", "boat", "vehicle"]


def test_a_users_own_keys_leave_a_checkpoint_readable(generated, image, tmp_path):
    opts = [*QUICK, "ORIENT.DATA.PATH", generated, "SOLVER.MAX_ITER", 1, "OUTPUT_DIR", tmp_path]
    cfg = load_config("surround_nano", opts=opts)
    cfg.MY = CfgNode({"WIDTH": 7, "TOKEN": "private"})
    Trainer(cfg).train()
    model = tmp_path / "model_final.pth"
    assert b"private" not in model.read_bytes()
    assert (
        load_config(weights=model).MY.WIDTH == load_config(tmp_path / "config.yaml").MY.WIDTH == 7
    )
    assert len(d2_orient.predict(model, image)) == 1


def test_a_checkpoints_retired_keys_are_passed_over(weights, tmp_path):
    stored = torch.load(weights)
    stored["config"]["ORIENT.HEAD.LONG_GONE"] = 3
    torch.save(stored, tmp_path / "model.pth")
    assert "LONG_GONE" not in load_config(weights=tmp_path / "model.pth").ORIENT.HEAD


def test_detectron2s_limits_on_detections_work(weights, image):
    def scores(*opts):
        cfg = merged("surround_nano", "MODEL.WEIGHTS", weights, *opts)
        return DefaultPredictor(cfg)(image)["instances"].scores.tolist()

    every = scores()
    assert scores("TEST.DETECTIONS_PER_IMAGE", 2) == every[:2]
    for node in "ROI_HEADS", "RETINANET":
        confident = scores(f"MODEL.{node}.SCORE_THRESH_TEST", 0.4)
        assert confident == [score for score in every if score >= 0.4]
        assert 0 < len(confident) < len(every)
    assert load_config("soba_R50", opts=["SOLVER.AMP.ENABLED", False]).ORIENT.PRECISION == "float32"


@pytest.mark.parametrize(
    ("opts", "message"),
    [
        (["ORIENT.AUGMENT.MOSAIC", 7.0], "MOSAIC must be from 0 to 1"),
        (["SOLVER.BASE_LR", -1.0], "BASE_LR must be positive"),
        (["INPUT.MIN_SIZE_TRAIN", (640,)], "use ORIENT.AUGMENT.SCALES"),
        (["MODEL.RETINANET.FOCAL_LOSS_GAMMA", 1.0], "use ORIENT.LOSS"),
        (["MODEL.MASK_ON", True], "leave it out"),
        (["DATALOADER.SAMPLER_TRAIN", "RepeatFactorTrainingSampler"], "use ORIENT.AUGMENT.BALANCE"),
        (["SOLVER.GAMMA", 0.5], "use ORIENT.SOLVER.DECAY"),
        (["TEST.PRECISE_BN.ENABLED", True], "use ORIENT.SOLVER.AVERAGE"),
    ],
)
def test_a_key_that_would_be_ignored_is_refused(generated, tmp_path, opts, message):
    cfg = merged("surround_nano", *QUICK, "DATASETS.TRAIN", ("gen_train",), "DATASETS.TEST", ())
    cfg.merge_from_list(opts)
    cfg.OUTPUT_DIR = str(tmp_path)
    with pytest.raises(ConfigError, match=message):
        Trainer(cfg)


def test_a_config_from_detectron2s_main_branch_opens(trained, tmp_path):
    contents = yaml.safe_load((trained / "config.yaml").read_text())
    contents["SOLVER"] |= {"BASE_LR_END": 0.0, "NUM_DECAYS": 3, "RESCALE_INTERVAL": False}
    contents["MODEL"]["ROI_BOX_HEAD"] |= {"USE_FED_LOSS": False, "FED_LOSS_NUM_CLASSES": 50}
    path = write_text(tmp_path / "a.yaml", yaml.safe_dump(contents | {"FLOAT32_PRECISION": ""}))
    assert load_config(path).ORIENT == merged(path).ORIENT
