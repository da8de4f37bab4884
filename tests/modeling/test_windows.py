"""What the network is given, and what a perfect one would score."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import SMALL_MODELS, sample, small_model
from oracles import corners

from d2_orient import OrientError
from d2_orient.data.records import Scene
from d2_orient.modeling import OrientedDetector

PERFECT = runpy.run_path(str(Path(__file__).parents[2] / "tools/benchmarks/perfect_network.py"))


@pytest.mark.parametrize("name", SMALL_MODELS)
def test_a_perfect_network_loses_nothing_in_a_generated_crowd(name):
    cars = [(100 + 11 * x, 400 + 26 * y, 22, 10, 88) for x in range(100) for y in range(12)]
    ships = [(150 + 45 * x, 900, 170, 24, 55) for x in range(24)]
    pitches = [(600, 200, 420, 230, 10), (900, 1250, 600, 300, -20)]
    quads = np.array([corners(box) for box in cars + ships + pitches])
    classes = np.repeat([0, 1, 2], [len(cars), len(ships), len(pitches)])
    scene = Scene("a", Path("a.png"), 1500, 1400, quads, classes, 0 * classes)
    opts = SMALL_MODELS[name][:2]  # only the trunk is replaced
    assert PERFECT["perfect_scores"](name, [scene], ("a", "b", "c"), opts)["AP50_voc12"] >= 99


@pytest.mark.parametrize("size", [(40, 90), (300, 140)])
def test_a_network_that_depends_on_its_inputs_size_gets_whole_windows(size):
    opts = "ORIENT.WINDOW.SIZE", 128, "ORIENT.WINDOW.OVERLAP", 32, "ORIENT.TEST.SCORE_THRESHOLD", 0
    model, shapes = small_model("soba_reppoints_R101", *opts).eval(), set()
    model.guard.trust()
    model.backbone.register_forward_hook(lambda _, x, y: shapes.add(x[0].shape[2:]))
    centres = model([sample([], *size)])[0]["instances"].pred_boxes.tensor[:, :2]
    assert shapes == {(128, 128)}
    assert (centres.amax(0) < torch.tensor(size[::-1]) + 9).all()


def test_a_batch_that_does_not_fit_is_halved(monkeypatch):
    monkeypatch.setattr(OrientedDetector, "batch_pixels", 1 << 23)
    opts = (
        "ORIENT.WINDOW.SIZE",
        64,
        "ORIENT.WINDOW.OVERLAP",
        0,
        "ORIENT.TEST.SCORE_THRESHOLD",
        0.005,
    )
    model, inputs = (
        small_model("soba_nano", *opts, "ORIENT.PRECISION", "float32").eval(),
        [sample([], 192, 192)],
    )
    model.guard.trust()
    batches, room = [], [9]

    def limited(_, x):
        batches.append(len(x[0]))
        if len(x[0]) > room[0]:
            raise torch.OutOfMemoryError

    model.backbone.register_forward_pre_hook(limited)
    expected, room[0] = model(inputs)[0]["instances"], 3
    assert len(model(inputs)[0]["instances"]) == len(expected) > 0
    assert batches == [9, 9, 4, 2, 2, 2, 2, 1]
    room[0] = 0
    with pytest.raises(OrientError, match="out of memory"):
        model(inputs)
