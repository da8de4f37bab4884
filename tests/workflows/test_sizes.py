"""One model learns generated objects of 10 px and of 800 px that lie side by side."""

import cv2
import numpy as np
import pytest
import torch
from detectron2.engine import DefaultPredictor
from helpers import OFFLINE, command, write_image, write_text
from oracles import corners

import d2_orient
from d2_orient import geometry
from d2_orient.workflows.train import train


def generated_scene(rng):
    """A green field, and a row of white cars beside it."""
    field = (*rng.uniform(480, 540, 2), 800, rng.uniform(300, 400), rng.uniform(-90, 90))
    cars = [(x, rng.uniform(1020, 1130), 10, 6, rng.uniform(-90, 90)) for x in range(30, 1000, 40)]
    pixels = rng.integers(50, 70, (1152, 1024, 3), np.uint8)
    for box in field, *cars:
        outline = np.round((corners(box) - 0.5) * 16).astype(np.int32)
        cv2.fillPoly(
            pixels, [outline], (40, 170, 60) if box is field else (240,) * 3, cv2.LINE_AA, 4
        )
    return pixels, {"field": [field], "car": cars}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("sizes"), np.random.default_rng(0)
    for number in range(4):
        pixels, boxes = generated_scene(rng)
        rows = [[*corners(box).ravel(), name, 0] for name in boxes for box in boxes[name]]
        write_image(root / f"data/train/images/{number}.bmp", pixels)
        lines = "\n".join(" ".join(map(str, row)) for row in rows)
        write_text(root / f"data/train/labelTxt/{number}.txt", lines)
    opts = [*OFFLINE, "SEED", 0, "SOLVER.MAX_ITER", 300, "SOLVER.IMS_PER_BATCH", 4]
    train("surround_nano", [*opts, "SOLVER.BASE_LR", 0.005, "OUTPUT_DIR", root], data=root / "data")
    return root / "model_final.pth"


@pytest.mark.parametrize("way", ["DefaultPredictor", "predict", "augmented", "export"])
def test_one_model_finds_both(model, tmp_path, way):
    pixels, truth = generated_scene(np.random.default_rng(1))
    if way == "DefaultPredictor":
        cfg = d2_orient.load_config("surround_nano", model)
        found = DefaultPredictor(cfg)(pixels)["instances"].to("cpu")
        found = found[found.scores >= cfg.ORIENT.TEST.BEST_THRESHOLD]
        boxes, names = found.pred_boxes.tensor, [cfg.ORIENT.CLASSES[i] for i in found.pred_classes]
    else:
        if way == "export":
            command("export", model, "--output", model := tmp_path / "model.onnx")
        opts = ["TEST.AUG.ENABLED", way == "augmented"]
        (scene,) = d2_orient.predict(model, write_image(tmp_path / "a.bmp", pixels), opts=opts)
        boxes, names = (
            geometry.polygons_to_boxes(torch.tensor(scene.corners)).float(),
            scene.classes,
        )
    for name, objects in truth.items():
        own = boxes[torch.tensor([other == name for other in names])]
        overlaps = geometry.pairwise_iou(torch.tensor(objects).float(), own)
        assert (overlaps.amax(1) > 0.5).float().mean() >= 0.9
        assert len(own) <= 1.1 * len(objects)
