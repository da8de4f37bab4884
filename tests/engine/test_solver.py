import pytest
import torch
from helpers import OFFLINE, small_model

import d2_orient
from d2_orient.engine.muon import Muon, orthogonalised
from d2_orient.engine.solver import WeightAverage, build_optimizers, rate_factor


@pytest.mark.parametrize(
    ("name", "steps", "expected"),
    [
        ("surround_R50", 346685, {0: 1 / 500, 346685 // 80: 0.96, 346685 // 2: 0.96**40}),
        ("soba_R50", 1200, {799: 1, 800: 0.1, 1100: 0.01}),
        ("surround_nano", 1000, {14: 0.5, 500: 0.51, 999: 0.02}),
    ],
)
def test_schedules(name, steps, expected):
    keys = d2_orient.load_config(name).ORIENT.SOLVER
    assert {step: rate_factor(step, steps, keys) for step in expected} == pytest.approx(
        expected, rel=3e-3
    )


def test_orthogonalising_nears_the_polar_factor():
    matrices = torch.randn(3, 16, 64)
    u, _, vh = torch.linalg.svd(matrices, full_matrices=False)
    gains = u.mT @ orthogonalised(matrices) @ vh.mT
    torch.testing.assert_close(gains, torch.eye(16).expand(3, -1, -1), atol=0.35, rtol=0)


@pytest.mark.parametrize("shape", [(8, 16, 3, 3), (64, 16, 1, 1)])
def test_muon_descends(shape):
    kernel, goal = torch.zeros(shape, requires_grad=True), torch.randn(shape)
    optimizer = Muon([kernel], 0.1, 0.9, 0)
    for _ in range(150):
        optimizer.zero_grad()
        (kernel - goal).square().sum().backward()
        optimizer.step()
    assert (kernel - goal).std() < 0.1


def test_each_parameter_has_one_optimiser_and_vit_layers_decay():
    opts = [*OFFLINE, "ORIENT.BACKBONE.NAME", "vit_tiny_patch16_224", "ORIENT.CLASSES", "a"]
    for optimizer in "muon", "adamw":
        cfg = d2_orient.load_config("soba_ViTB", opts=[*opts, "ORIENT.SOLVER.OPTIMIZER", optimizer])
        model = d2_orient.Trainer.build_model(cfg)
        groups = [group for each in build_optimizers(cfg, model) for group in each.param_groups]
        assert sorted(id(p) for g in groups for p in g["params"]) == sorted(
            map(id, model.parameters())
        )
    scales = {p: group["rate_scale"] for group in groups for p in group["params"]}
    vit = model.backbone.pyramid.trunk
    ends = vit.positions, vit.blocks[-1].mlp.fc1.weight, model.head.align.mix.weight
    assert [scales[p] for p in ends] == [0.75**13, 0.75, 1]


def test_weight_average():
    model = small_model("surround_nano")
    average = WeightAverage(model, 1.0)
    for step, value in enumerate([3.0, 6.0, 12.0]):
        torch.nn.init.constant_(model.head.output.bias, value)
        average.update(step)
    assert average.model.head.output.bias.tolist() == pytest.approx([7] * 14)
