import cv2
import helpers
import numpy as np
import pytest
import torch
from detectron2.data import build_detection_train_loader
from detectron2.structures import Instances, RotatedBoxes
from helpers import write_image
from oracles import corners

import d2_orient
from d2_orient import RotatedDatasetMapper, geometry
from d2_orient.data.augmentation import Augmentation, Warp
from d2_orient.data.loaders import TrainingWindows
from d2_orient.data.parcels import Parcel
from d2_orient.data.rasters import decoded
from d2_orient.data.records import Scene
from d2_orient.tiling import Pyramid, Resize

WILD = Augmentation(jitter=(0.7, 1.5), flip=True, rotate=0.7)


def painted(path, boxes, size=(300, 400), difficult=0):
    """A black scene whose objects are white, with exact edges."""
    quads = np.array([corners(box) for box in boxes])
    fine = np.zeros((size[0] * 8, size[1] * 8, 3), np.uint8)
    for quad in quads:
        cv2.fillPoly(fine, [np.round((quad * 8 - 0.5) * 16).astype(np.int32)], (255,) * 3, shift=4)
    write_image(path, cv2.resize(fine, size[::-1], interpolation=cv2.INTER_AREA))
    zeros = np.zeros(len(boxes), np.int64)
    return Scene(path.stem, path, *size, quads, zeros, zeros + difficult)


def windows(scene, count=1, **options):
    mapper = RotatedDatasetMapper(True, scenes=[scene], **options)
    return mapper.windows([np.random.default_rng(seed) for seed in range(count)])


def test_boxes_follow_the_pixels(tmp_path):
    scene = painted(tmp_path / "a.png", [(200, 150, 50, 14, 30)])
    for window in windows(scene, 40, crop=128, augmentation=WILD, on_object=1):
        ((cx, cy, w, h, angle),) = window["instances"].gt_boxes.tensor.tolist()
        m = cv2.moments(window["image"][0].numpy().astype(np.float32) / 255)
        assert (m["m10"] / m["m00"] + 0.5, m["m01"] / m["m00"] + 0.5) == pytest.approx(
            (cx, cy), abs=0.2
        )
        assert m["m00"] == pytest.approx(w * h, rel=0.04)
        axis = -np.degrees(np.arctan2(2 * m["mu11"], m["mu20"] - m["mu02"]) / 2)
        assert abs((axis - angle + 90) % 180 - 90) < 0.5


def test_no_object_is_left_as_background_in_a_mosaic(tmp_path):
    boxes = [(x, y, 44, 14, x + y) for x in range(40, 400, 60) for y in range(40, 300, 55)]
    cut = 0
    for window in windows(
        painted(tmp_path / "a.png", boxes), 20, crop=160, augmentation=WILD, mosaic=1
    ):
        explained = window["ignore"].numpy().astype(np.uint8)
        cut += explained.any()
        for quad in geometry.boxes_to_polygons(window["instances"].gt_boxes.tensor):
            cv2.fillPoly(explained, [(quad - 0.5).round().int().numpy()], 1)
        solid = (
            cv2.erode(window["image"][0].numpy(), np.ones((3, 3)), borderValue=0) > 128
        )  # less slivers
        assert explained[solid].all()
    assert cut


@pytest.mark.parametrize("length", [12, 150, 700, 1900])
def test_an_object_of_any_size_is_a_whole_target_that_follows_the_pixels(tmp_path, length):
    box, path = (1000, 1000, length, length / 2.5, 30), tmp_path / "a.png"
    write_image(path, helpers.painted([box], 2000, 2000))
    scene = Scene("a", path, 2000, 2000, corners(box)[None], *np.zeros((2, 1), np.int64))
    options = {"crop": 192, "augmentation": WILD, "on_object": 1, "pyramid": Pyramid(6)}
    for window in windows(scene, 10, **options):
        ((cx, cy, w, h, _),) = window["instances"].gt_boxes.tensor.tolist()
        m = cv2.moments(window["image"][0].numpy().astype(np.float32) / 255)
        centre = m["m10"] / m["m00"] + 0.5, m["m01"] / m["m00"] + 0.5
        assert centre == pytest.approx((cx, cy), abs=0.4)
        assert m["m00"] == pytest.approx(w * h, rel=0.1)


def test_an_object_is_taught_at_its_own_level_and_ignored_at_the_next(tmp_path):
    boxes = [(200, 200, 240, 240, 0), (400, 200, 100, 100, 0), (400, 330, 30, 30, 0)]
    scene = painted(tmp_path / "a.png", boxes, (512, 512))
    seen = set()
    for window in windows(scene, 60, crop=192, on_object=1, pyramid=Pyramid(3)):
        sides = sorted(window["instances"].gt_boxes.tensor[:, 2].round().tolist())
        assert all(side <= 100 for side in sides)
        if sides == [60]:  # the whole scene at a quarter of its size
            seen.add(round(window["ignore"].sum().item() ** 0.5))
    assert max(seen) in (25, 26)  # the middle one; the smallest is background


def test_a_box_over_two_edges_keeps_its_angle_and_one_mostly_outside_is_ignored(tmp_path):
    boxes = [(30, 12, 80, 20, 20), (128, 100, 60, 20, 0), (60, 60, 30, 0.5, 0)]
    (window,) = windows(painted(tmp_path / "a.png", boxes, (128, 128)), crop=128)
    np.testing.assert_allclose(window["instances"].gt_boxes.tensor, boxes[:1], atol=1e-4)
    assert window["ignore"][100, 110]
    assert not window["ignore"][12, 30]


@pytest.mark.parametrize(("difficult", "targets"), [(1, 1), (2, 0)])
def test_difficult_objects(tmp_path, difficult, targets):
    scene = painted(tmp_path / "a.png", [(60, 60, 40, 20, 0)], (128, 128), difficult)
    (window,) = windows(scene, crop=128)
    assert (len(window["instances"]), window["ignore"][60, 60]) == (targets, not targets)


def test_both_flips_keep_the_angle():
    warp = Warp(np.diag([-1.0, -1.0]), np.eye(2), np.array([100, 100]))
    quads = warp.quads(corners((20, 30, 40, 10, 30))[None], np.array([False]))
    np.testing.assert_allclose(
        geometry.polygons_to_boxes(torch.tensor(quads)), [(80, 70, 40, 10, 30)]
    )


def test_round_classes_stay_upright(tmp_path):
    scene = painted(tmp_path / "a.png", [(200, 150, 30, 30, 0)])
    options = {"crop": 128, "augmentation": Augmentation(rotate=1, flip=True), "on_object": 1}
    for window in windows(scene, 10, upright_classes=[0], **options):
        assert window["instances"].gt_boxes.tensor[0, 2:].tolist() in (
            [30, 30, 0],
            [30, 30, -90],
            pytest.approx([30, 30, 0], abs=1e-3),
            pytest.approx([30, 30, -90], abs=1e-3),
        )


def test_longer_side_and_colour(tmp_path):
    scene = painted(tmp_path / "a.png", [(200, 150, 80, 40, 0)])
    drawn = windows(
        scene, 8, crop=200, augmentation=Augmentation(resize=Resize(longer_side=200), color=0.3)
    )
    assert all(window["instances"].gt_boxes.tensor[0, 2:4].tolist() == [40, 20] for window in drawn)
    assert len({window["image"].max().item() for window in drawn}) > 2


@pytest.mark.parametrize("memory", [0, 1 << 30])
def test_a_scene_is_decoded_once(tmp_path, monkeypatch, memory):
    scene, opened, read = painted(tmp_path / "a.png", [(9, 9, 8, 4, 0)]), [], decoded.open_raster
    monkeypatch.setattr(decoded, "open_raster", lambda path: opened.append(path) or read(path))
    monkeypatch.setattr(decoded, "_MEMORY", memory)
    monkeypatch.setattr(decoded, "_SPARE_DISK", 0)
    windows(scene, 5, crop=64, augmentation=WILD, mosaic=1)
    assert opened == [scene.image]


def test_windows_depend_on_the_step_and_not_on_the_workers(tmp_path):
    scene = painted(tmp_path / "a.png", [(200, 150, 50, 14, 30)])
    mapper = RotatedDatasetMapper(True, scenes=[scene], crop=64, augmentation=WILD, on_object=1)
    alone, shared = (TrainingWindows(mapper, 2, 7, workers) for workers in (0, 1))
    shared.start = 3
    assert torch.equal(next(iter(shared))[1]["image"], alone.batch(3)[1]["image"])
    assert not torch.equal(alone.batch(3)[1]["image"], alone.batch(4)[1]["image"])


def test_with_detectron2s_own_loader(generated):
    opts = ["DATASETS.TRAIN", "gen_train", "DATALOADER.NUM_WORKERS", 0]
    cfg = d2_orient.load_config("surround_nano", opts=opts)
    batch = next(iter(build_detection_train_loader(cfg, mapper=RotatedDatasetMapper(cfg, True))))
    assert [window["image"].shape for window in batch] == [(3, 192, 192)] * 8
    assert sum(len(window["instances"]) for window in batch) > 8


def test_a_parcel_keeps_values_and_layouts_in_one_block():
    image, boxes = torch.randint(256, (5, 7, 3), dtype=torch.uint8), torch.rand(3, 5)
    labels = Instances((5, 7), gt_boxes=RotatedBoxes(boxes), gt_classes=torch.arange(6)[::2])
    batch = [{"image": image.permute(2, 0, 1), "instances": labels, "none": boxes[:0], "height": 5}]
    (opened,) = (parcel := Parcel.of(batch)).opened()
    assert torch.equal(opened["image"], batch[0]["image"])
    assert opened["image"].permute(1, 2, 0).is_contiguous()
    assert torch.equal(opened["instances"].gt_boxes.tensor, boxes)
    assert opened["instances"].gt_classes.tolist() == [0, 2, 4]
    assert (opened["none"].shape, opened["height"]) == ((0, 5), 5)
    assert opened["image"].untyped_storage().data_ptr() == parcel.block.data_ptr()
