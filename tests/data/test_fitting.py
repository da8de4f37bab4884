import dataclasses
from collections import Counter

import numpy as np
import pytest
from helpers import write_image
from oracles import corners

import d2_orient
from d2_orient.data.fitting import fit_config
from d2_orient.data.records import Scene
from d2_orient.data.sampling import CropSampler
from d2_orient.tiling import Resize


def scene(path, sides, classes=0):
    quads = np.array([corners((500, 500, *pair, 0)) for pair in sides]).reshape(-1, 4, 2)
    zeros = np.zeros(len(sides), np.int64)
    return Scene("a", path, 1000, 1000, quads, zeros + classes, zeros)


@pytest.mark.parametrize(
    ("sides", "opts", "expected"),
    [
        ([(40, 12)], [], (1, 192)),
        ([(544, 100)], [], (0.3, 192)),
        ([(544, 100), (40, 16)], [], (0.5, 320)),  # the thin ones must not vanish
        ([(544, 100)], ["ORIENT.INPUT.SCALE", 1], (1, 384)),
        ([(544, 100)], ["ORIENT.AUGMENT.CROP", 256], (1, 256)),
        ([(544, 100)], ["ORIENT.AUGMENT.LEAST_CROP", 256], (0.4, 256)),
        ([(900, 100), (40, 8)], ["ORIENT.AUGMENT.LEAST_CROP", 256], (1, 512)),
    ],
)
def test_scale_and_crop_follow_the_labels_unless_they_are_set(tmp_path, sides, opts, expected):
    cfg = d2_orient.load_config("surround_nano", opts=opts)
    fit_config(cfg, [scene(write_image(tmp_path / "a.png"), sides * 10)])
    assert expected == (cfg.ORIENT.INPUT.SCALE, cfg.ORIENT.AUGMENT.CROP)
    assert (cfg.SOLVER.MAX_ITER, cfg.MODEL.PIXEL_MEAN[0]) == (3000, 123.675)


@pytest.mark.parametrize(
    ("length", "opts", "expected"),
    [
        (40, [], (1024, 96)),
        (150, [], (1280, 160)),
        (544, ["ORIENT.INPUT.SCALE", 1], (1536, 256)),
        (150, ["ORIENT.WINDOW.SIZE", 200], (200, 100)),
        (150, ["ORIENT.WINDOW.OVERLAP", 0], (1024, 0)),
        (150, ["ORIENT.WINDOW.OVERLAP", 900], (1800, 900)),
    ],
)
def test_the_window_follows_the_labels_unless_it_is_set(tmp_path, length, opts, expected):
    cfg = d2_orient.load_config("surround_nano", opts=opts)
    fit_config(cfg, [scene(write_image(tmp_path / "a.png"), [(length, 12)] * 10)])
    assert expected == (cfg.ORIENT.WINDOW.SIZE, cfg.ORIENT.WINDOW.OVERLAP)


def test_a_resolution_is_kept_only_if_every_raster_has_one(tmp_path):
    plain = scene(write_image(tmp_path / "a.png"), [(40, 12)])
    mapped = dataclasses.replace(plain, pixel_size=(0.3, 0.6))
    for scenes, expected in ([mapped], 0.6), ([mapped, plain], -1):
        fit_config(cfg := d2_orient.load_config("surround_nano"), scenes)
        assert expected == cfg.ORIENT.INPUT.RESOLUTION
    with pytest.raises(d2_orient.DataError, match="too far from the model"):
        Resize(resolution=0.3).factors(100, 100, (30, 30))


def test_balanced_crops_favour_rare_classes_and_give_long_objects_room(tmp_path):
    scenes = [scene(tmp_path, []), scene(tmp_path, [(20, 9)] * 17 + [(150, 20)], [0] * 16 + [1, 2])]
    sampler, rng = CropSampler(scenes, Resize(), 192, balance=True), np.random.default_rng(0)
    whole, part = (
        Counter(scenes[1].classes[sampler.draw(rng, True, mosaic)[1]] for _ in range(4000))
        for mosaic in (False, True)
    )
    assert part[0] / part[1] == pytest.approx(4, rel=0.15)  # and not 16
    assert whole[2] > whole[0] > whole[1]
    assert part[2] < part[1] / 3


def test_a_draw_can_be_held_to_one_class(tmp_path):
    scenes = [scene(tmp_path, [(20, 9)] * 3, labels) for labels in ([2, 0, 2], [0, 2, 5])]
    sampler, rng = CropSampler(scenes, Resize(), 192, balance=True), np.random.default_rng(0)
    for label, expected in (0, {(0, 1), (1, 0)}), (2, {(0, 0), (0, 2), (1, 1)}), (5, {(1, 2)}):
        draws = (sampler.draw(rng, True, False, label) for _ in range(60))
        assert {(int(shown is scenes[1]), chosen) for shown, chosen in draws} == expected
