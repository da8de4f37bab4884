import dataclasses

import numpy as np
import pytest
import torch
from helpers import small_model
from oracles import corners

import d2_orient
from d2_orient import DataError, RotatedDatasetMapper
from d2_orient.data.catalog import register_scenes
from d2_orient.data.generated import write_geotiff
from d2_orient.data.records import Scene
from d2_orient.engine.plan import plan_data, warn_if_trained_on
from d2_orient.tiling import Detections


def raster(path, east=0, box=(30, 30, 20, 8, 0), difficult=0):
    """64 px of 0.5 m, with one object."""
    write_geotiff(path, np.zeros((64, 64, 3), np.uint8), (0.5, 0, 500_000 + east, 0, -0.5, 6e6))
    labels = corners(box)[None], np.array([0]), np.array([difficult])
    return Scene(path.stem, path, 64, 64, *labels, pixel_size=(0.5, 0.5))


def planned(train, val, spelling="ship"):
    register_scenes("port_train", train, ["ship"])
    register_scenes("port_val", val, [spelling])
    opts = ["DATASETS.TRAIN", "port_train", "DATASETS.TEST", "port_val"]
    return plan_data(d2_orient.load_config("surround_nano", opts=opts))


def test_scoring_on_trained_images_or_ground_is_flagged(tmp_path, caplog):
    train = raster(tmp_path / "train.tif")
    over, beside = raster(tmp_path / "over.tif", 30), raster(tmp_path / "beside.tif", 32)
    plan = planned([train], [train, over, beside], spelling="SHIP")
    assert [(leak.kind, leak.file.name) for leak in plan.leaks] == [
        ("port_val image that is trained on", "train.tif"),
        ("port_val raster that overlaps a training raster on the ground", "over.tif"),
    ]
    assert "over.tif (train.tif)" in caplog.text


@pytest.mark.parametrize(
    ("trained", "scored", "flagged"),
    [
        ("a_val", "a_val", True),
        ("a_trainval", "a_val", True),
        ("a_train", "a_trainval", True),
        ("a_trainval", "a_test", False),
        ("a_train", "a_val", False),
    ],
)
def test_scoring_alone_goes_by_the_names(caplog, trained, scored, flagged):
    cfg = d2_orient.load_config("surround_nano", opts=["DATASETS.TRAIN", trained])
    warn_if_trained_on(cfg, [scored])
    assert ("say nothing of new images" in caplog.text) == flagged


@pytest.mark.parametrize(
    "options", [{"difficult": 2}, {"box": (30, 30, 0.4, 0.1, 0)}, {"box": (900, 30, 20, 8, 0)}]
)
def test_training_stops_when_there_is_nothing_to_learn(tmp_path, options):
    with pytest.raises(DataError, match="no labelled object to train on"):
        planned([raster(tmp_path / "a.tif", **options)], [raster(tmp_path / "b.tif", 100)])


@pytest.mark.parametrize("spelling", ["storage_tank", "Storage Tank", "storage-tank"])
def test_tanks_stay_upright_however_they_are_spelled(tmp_path, spelling):
    scene = dataclasses.replace(raster(tmp_path / "a.tif"), classes=np.array([1]))
    register_scenes("tanks", [scene], ["ship", spelling])
    cfg = d2_orient.load_config("surround_nano", opts=["DATASETS.TRAIN", "tanks"])
    assert RotatedDatasetMapper(cfg, True).upright_classes.tolist() == [1]


@pytest.mark.parametrize("name", ["surround_R50", "soba_R50", "surround_nano"])
def test_no_config_caps_a_crowd(name):
    boxes = torch.tensor([[x * 5.0, y * 5.0, 4, 3, 0] for x in range(150) for y in range(150)])
    crowd = Detections(boxes, torch.rand(len(boxes)), torch.zeros(len(boxes), dtype=torch.int64))
    assert len(small_model(name).search.selected(crowd).scores) == 22_500
