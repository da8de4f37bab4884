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
from d2_orient.tiling import Pyramid, Resize


def scene(path, sides, classes=0):
    quads = np.array([corners((500, 500, *pair, 0)) for pair in sides]).reshape(-1, 4, 2)
    zeros = np.zeros(len(sides), np.int64)
    return Scene("a", path, 1000, 1000, quads, zeros + classes, zeros)


@pytest.mark.parametrize(
    ("sides", "opts", "expected"),
    [
        ([(40, 12)], [], (1, 1, 192)),  # data of one size pays for no pyramid
        ([(544, 100)], [], (0.22, 1, 192)),
        ([(544, 100), (40, 16)], [], (1, 3, 192)),  # the small ones must not vanish
        ([(2000, 2000), (8, 4)], [], (1, 5, 192)),
        ([(544, 100)], ["ORIENT.INPUT.SCALE", 1], (1, 3, 192)),
        ([(544, 100)], ["ORIENT.INPUT.SCALE", 1, "ORIENT.INPUT.LEVELS", 1], (1, 1, 384)),
        ([(544, 100)], ["ORIENT.AUGMENT.CROP", 256], (1, 3, 256)),
    ],
)
def test_sizes_follow_the_labels_unless_they_are_set(tmp_path, caplog, sides, opts, expected):
    cfg = d2_orient.load_config("surround_nano", opts=opts)
    fit_config(cfg, [scene(write_image(tmp_path / "a.png"), sides * 10)])
    keys = cfg.ORIENT
    assert expected == (keys.INPUT.SCALE, keys.INPUT.LEVELS, keys.AUGMENT.CROP)
    assert (cfg.SOLVER.MAX_ITER, cfg.MODEL.PIXEL_MEAN[0]) == (3000, 123.675)
    assert "training objects are" not in caplog.text


def test_an_object_that_no_crop_can_hold_is_reported(tmp_path, caplog):
    opts = ["ORIENT.INPUT.LEVELS", 1, "ORIENT.AUGMENT.CROP", 128]
    cfg = d2_orient.load_config("surround_nano", opts=opts)
    fit_config(cfg, [scene(write_image(tmp_path / "a.png"), [(40, 12)] * 99 + [(360, 360)])])
    assert "1 of 100 training objects are too large for a 128 px crop" in caplog.text


@pytest.mark.parametrize(
    ("length", "opts", "expected"),
    [
        (40, [], (1024, 96)),
        (150, [], (1280, 160)),
        (544, [], (1536, 256)),
        (150, ["ORIENT.WINDOW.SIZE", 200], (200, 100)),
        (150, ["ORIENT.WINDOW.OVERLAP", 0], (1024, 0)),
        (150, ["ORIENT.WINDOW.OVERLAP", 900], (1800, 900)),
    ],
)
def test_the_window_follows_the_labels_unless_it_is_set(tmp_path, length, opts, expected):
    one_scale = ["ORIENT.INPUT.SCALE", 1, "ORIENT.INPUT.LEVELS", 1]
    cfg = d2_orient.load_config("surround_nano", opts=[*one_scale, *opts])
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


def test_balanced_crops_favour_rare_classes_at_their_own_levels(tmp_path):
    scenes = [scene(tmp_path, []), scene(tmp_path, [(20, 9)] * 100 + [(300, 100)], [0] * 100 + [1])]
    rng = np.random.default_rng(0)
    for balance, ratio in (False, 100), (True, 100**0.35):
        sampler = CropSampler(scenes, Resize(), Pyramid(4), on_object=1, balance=balance)
        levels = Counter(sampler.draw(rng).level for _ in range(10_000))
        assert set(levels) == {0, 2}
        assert levels[0] / levels[2] == pytest.approx(ratio, rel=0.25)
