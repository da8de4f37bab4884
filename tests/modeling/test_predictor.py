"""Detectron2's own DefaultPredictor on a briefly trained model."""

import json

import cv2
import numpy as np
import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import get_cfg
from detectron2.data import DatasetCatalog
from detectron2.engine import DefaultPredictor
from detectron2.structures import RotatedBoxes
from helpers import OFFLINE, small_model

import d2_orient
from d2_orient import WeightsError, geometry, load_config
from d2_orient.config import shipped_configs


@pytest.fixture
def predictor(trained):
    return lambda *opts: DefaultPredictor(
        load_config("surround_nano", trained / "model_final.pth", opts)
    )


@pytest.fixture
def image(generated):
    return cv2.imread(str(generated / "val/images/val_000.png"))


def confident(output, above=0.4):
    instances = output["instances"].to("cpu")
    return instances.pred_boxes.tensor[instances.scores > above]


def share_found(expected, found, iou=0.5):
    assert len(expected) > 2
    return (geometry.pairwise_iou(expected, found).amax(1) > iou).float().mean()


def plain_config(name, weights):
    cfg = get_cfg()
    cfg.merge_from_file(str(shipped_configs()[name]))
    cfg.merge_from_list(OFFLINE)
    cfg.MODEL.WEIGHTS = str(weights)
    return cfg


def test_it_gives_the_score_of_the_run(trained):
    predictor = DefaultPredictor(plain_config("surround_nano", trained / "model_final.pth"))
    evaluator = d2_orient.RotatedDetectionEvaluator("gen_val")
    for record in DatasetCatalog.get("gen_val"):
        evaluator.process([record], [predictor(cv2.imread(record["file_name"]))])
    saved = json.loads((trained / "inference/gen_val/scores.json").read_text())
    assert saved["AP50_voc12"] > 60
    assert evaluator.evaluate()["bbox"]["AP50_95_voc12"] == pytest.approx(saved["AP50_95_voc12"])
    assert predictor.model.classes == ("plane", "ship", "vehicle")


@pytest.mark.parametrize("size", [(1, 1), (17, 250), (256, 256)])
def test_any_size_gives_canonical_rotated_boxes(predictor, image, size, device):
    instances = predictor("MODEL.DEVICE", device)(image[: size[0], : size[1]])["instances"]
    assert isinstance(instances.pred_boxes, RotatedBoxes)
    assert instances.image_size == size
    _, _, w, h, angle = instances.pred_boxes.tensor.unbind(1)
    assert ((w >= h) & (angle >= -90) & (angle < 90)).all()
    assert (instances.scores.diff() <= 0).all()


def test_windows_find_what_one_pass_finds(predictor, image, device):
    scene = np.tile(image, (3, 4, 1))
    whole = predictor("MODEL.DEVICE", device, "ORIENT.WINDOW.SIZE", 1024)(scene)
    tiled = predictor("MODEL.DEVICE", device, "ORIENT.WINDOW.SIZE", 384)(scene)
    assert share_found(confident(whole), confident(tiled, 0)) > 0.97
    assert share_found(confident(tiled), confident(whole, 0)) > 0.97
    assert len(confident(tiled)) == pytest.approx(len(confident(whole)), rel=0.1)


@pytest.mark.parametrize(
    "opts",
    [
        ("ORIENT.INPUT.SCALE", 0.5),
        ("ORIENT.INPUT.LONGER_SIDE", 256),
        ("ORIENT.TEST.SCALES", (0.1, 0.5)),
    ],
)
def test_boxes_return_to_the_images_own_pixels(predictor, image, opts):
    expected = confident(predictor()(image)) * torch.tensor([2, 2, 2, 2, 1])
    doubled = image.repeat(2, 0).repeat(2, 1)
    assert share_found(expected, confident(predictor(*opts)(doubled), 0), 0.7) > 0.9


def test_an_input_that_arrives_resized_is_reported_and_scaled_back(predictor, image, caplog):
    model, pixels = predictor().model, torch.from_numpy(image[..., ::-1].copy()).permute(2, 0, 1)
    plain, resized = model([{"image": pixels}, {"image": pixels, "height": 512, "width": 512}])
    expected = confident(plain) * torch.tensor([2, 2, 2, 2, 1])
    assert share_found(expected, confident(resized), 0.999) == 1
    assert "MIN_SIZE_TEST" in caplog.text


def test_a_cap_that_binds_is_reported(predictor, image, caplog):
    assert len(predictor("ORIENT.TEST.DETECTIONS_PER_WINDOW", 2)(image)["instances"]) == 2
    assert "DETECTIONS_PER_WINDOW" in caplog.text


def test_deeper_images_and_other_bands_are_refused(predictor, image):
    with pytest.raises(d2_orient.DataError, match="8-bit"):
        predictor()(image.astype(np.uint16) * 16)
    with pytest.raises(d2_orient.DataError, match="3 bands"):
        predictor()(cv2.cvtColor(image, cv2.COLOR_BGR2BGRA))


def test_no_weights_are_refused(image):
    with pytest.raises(WeightsError, match=r"MODEL\.WEIGHTS"):
        DefaultPredictor(plain_config("surround_nano", ""))(image)


def test_weights_of_other_classes_or_another_model_are_refused(trained):
    weights = trained / "model_final.pth"
    with pytest.raises(WeightsError, match="another model"):
        DefaultPredictor(plain_config("surround_R152", weights))
    cfg = plain_config("surround_nano", weights)
    cfg.ORIENT.CLASSES = ("ship", "plane", "vehicle")
    with pytest.raises(WeightsError, match="was trained for the classes"):
        DefaultPredictor(cfg)
    DetectionCheckpointer(model := small_model("surround_nano")).load(str(weights))
    with pytest.raises(WeightsError, match="do not fit"):
        model.eval()([{"image": torch.zeros(3, 9, 9)}])
