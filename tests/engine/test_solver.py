import pytest
import torch
from detectron2.solver import build_lr_scheduler
from helpers import OFFLINE, small_model

import d2_orient
from d2_orient.engine.muon import Muon, orthogonalised
from d2_orient.engine.solver import WeightAverage, build_optimizer, clip_gradients


def sgd():
    return torch.optim.SGD([torch.zeros(1, requires_grad=True)], 1.0)


def schedule(name, *opts):
    return d2_orient.Trainer.build_lr_scheduler(d2_orient.load_config(name, opts=opts), sgd())


@pytest.mark.parametrize(
    ("name", "steps", "expected"),
    [
        ("surround_R50", 260000, {0: 1 / 500, 260000 // 80: 0.96, 260000 // 2: 0.96**40}),
        ("soba_R50", 1200, {799: 1, 800: 0.1, 1100: 0.01}),
        ("surround_nano", 1000, {14: 0.5, 500: 0.51, 999: 0.02}),
    ],
)
def test_schedules(name, steps, expected):
    factor = schedule(name, "SOLVER.MAX_ITER", steps).factor
    assert {step: factor(step) for step in expected} == pytest.approx(expected, rel=3e-3)


@pytest.mark.parametrize(
    "opts",
    [
        ["SOLVER.STEPS", (30, 70), "SOLVER.GAMMA", 0.5, "SOLVER.WARMUP_ITERS", 10],
        ["SOLVER.STEPS", (), "SOLVER.WARMUP_ITERS", 20, "SOLVER.WARMUP_METHOD", "constant"],
        ["SOLVER.LR_SCHEDULER_NAME", "WarmupCosineLR", "SOLVER.WARMUP_ITERS", 0],
    ],
)
def test_detectron2s_keys_give_detectron2s_schedule(opts):
    opts = [*opts, "SOLVER.MAX_ITER", 100]
    ours = schedule("surround_nano", *opts)
    theirs = build_lr_scheduler(d2_orient.load_config("surround_nano", opts=opts), sgd())
    for _ in range(100):
        assert ours.get_last_lr() == pytest.approx(theirs.get_last_lr())
        for scheduler in ours, theirs:
            scheduler.optimizer.step()
            scheduler.step()


@pytest.mark.parametrize(
    ("kind", "expected"), [("value", [1, 1, 1]), ("norm", [0.6, 0.8, 1]), ("full_model", None)]
)
def test_detectron2s_clipping(kind, expected):
    keys = {"ENABLED": True, "CLIP_TYPE": kind, "CLIP_VALUE": 1}
    opts = [word for key, value in keys.items() for word in (f"SOLVER.CLIP_GRADIENTS.{key}", value)]
    first, second = torch.zeros(2, requires_grad=True), torch.zeros(1, requires_grad=True)
    first.grad, second.grad = torch.tensor([3.0, 4]), torch.tensor([12.0])
    assert clip_gradients(d2_orient.load_config("soba_R50", opts=opts), [first, second]) == 13
    clipped = [*first.grad.tolist(), *second.grad.tolist()]
    assert clipped == pytest.approx(expected or [3 / 13, 4 / 13, 12 / 13], abs=1e-5)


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
        groups = build_optimizer(cfg, model).param_groups
        assert sorted(id(p) for g in groups for p in g["params"]) == sorted(
            map(id, model.parameters())
        )
    scales = {p: group["lr"] / cfg.SOLVER.BASE_LR for group in groups for p in group["params"]}
    vit = model.backbone.pyramid.trunk
    ends = vit.positions, vit.blocks[-1].mlp.fc1.weight, model.head.align.mix.weight
    assert [scales[p] for p in ends] == pytest.approx([0.75**13, 0.75, 1])


def test_weight_average():
    model = small_model("surround_nano")
    average = WeightAverage(model, 1.0)
    for step, value in enumerate([3.0, 6.0, 12.0]):
        torch.nn.init.constant_(model.head.output.bias, value)
        average.update(step)
    assert average.model.head.output.bias.tolist() == pytest.approx([7] * 14)
