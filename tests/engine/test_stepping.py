"""What GPUs need of a training step, as far as a CPU can show it."""

import multiprocessing
import os

import pytest
import torch
from helpers import QUICK, command, resuming, sample
from timm.layers import BatchNormAct2d
from torch import nn

from d2_orient import Trainer, checkpoint, load_config
from d2_orient.engine.stepping import may_have_spare_parameters
from d2_orient.modeling.synced_norm import SyncedNorms
from d2_orient.system import distributed, hardware


@pytest.mark.parametrize(
    ("capability", "dtype"),
    [
        ((6, 1), torch.float32),
        ((7, 0), torch.float16),
        ((7, 5), torch.float16),
        ((8, 0), torch.bfloat16),
    ],
)
def test_each_gpu_gets_its_fastest_precision(monkeypatch, capability, dtype):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert hardware.network_dtype(torch.device("cuda"), "auto") == dtype


def test_float16_finds_its_loss_scale_and_keeps_it(config, device, caplog):
    opts = "ORIENT.PRECISION", "float16", "MODEL.DEVICE", device, "SOLVER.MAX_ITER", 18
    trainer = Trainer(config(*opts))
    trainer.stepper.scaler = torch.amp.GradScaler(device, 2.0**30)
    dtypes = set()
    trainer.model.head.hidden.register_forward_hook(lambda _, x, y: dtypes.add(y.dtype))
    trainer.train()
    taken = trainer.storage.history("gradient_norm").values()
    assert dtypes == {torch.float16}
    assert 0 < len(taken) < 18
    assert "not finite" not in caplog.text
    scale = trainer.stepper.scaler.get_scale()
    assert resuming(config(*opts)).stepper.scaler.get_scale() == scale == 2 ** (12 + len(taken))
    exact = Trainer(config("ORIENT.PRECISION", "float32", "MODEL.DEVICE", device, folder="exact"))
    norm, step = taken[0]
    expected = exact.stepper.step(exact.optimizer, exact.data_loader.batch(step), step)
    assert norm == pytest.approx(expected["gradient_norm"], rel=0.3)


def compare_norms():
    torch.manual_seed(0)
    images, weights = torch.randn(3, 4, 5, 6) * 3 + 2, torch.randn(3, 4, 5, 6)
    own = slice(int(os.environ["RANK"]), None, 2)  # two windows here, and one there
    synced, whole = BatchNormAct2d(4), nn.Sequential(nn.BatchNorm2d(4), nn.ReLU())
    with SyncedNorms():
        found = synced(part := images[own].clone().requires_grad_())
    expected = whole(images.requires_grad_())
    (found * weights[own]).sum().backward()
    (expected * weights).sum().backward()
    torch.testing.assert_close((found, part.grad), (expected[own], images.grad[own]))
    torch.testing.assert_close(dict(synced.named_buffers()), dict(whole[0].named_buffers()))


def test_synchronised_norms_act_as_one_over_all_processes(tmp_path):
    def work(rank):
        os.environ |= {"RANK": str(rank), "WORLD_SIZE": "2"}
        torch.set_num_threads(1)
        with distributed.joined(True, False, (tmp_path / "store").as_uri()):
            compare_norms()

    fork = multiprocessing.get_context("fork")
    processes = [fork.Process(target=work, args=[rank]) for rank in (0, 1)]
    for act in "start", "join":
        for process in processes:
            getattr(process, act)()
    assert [process.exitcode for process in processes] == [0, 0]


def test_two_processes_train_convnext_on_a_batch_that_they_cannot_halve(generated, tmp_path):
    opts = [*QUICK, "SOLVER.IMS_PER_BATCH", 3, "SOLVER.MAX_ITER", 3, "MODEL.DEVICE", "cpu"]
    opts += ["ORIENT.BACKBONE.NAME", "convnext_atto", "OUTPUT_DIR", tmp_path]
    command("train", "--config-file", "surround_large", "--data", generated, "--num-gpus", 2, *opts)
    assert checkpoint.read(tmp_path / "model_final.pth")["iteration"] == 2


@pytest.mark.parametrize(
    "name", ["surround_large", "surround_nano", "soba_R50", "soba_reppoints_nano"]
)
def test_processes_look_for_spare_parameters_just_where_there_are_some(name):
    cfg = load_config(name, opts=[*QUICK, "ORIENT.CLASSES", ("a", "b")])
    model = Trainer.build_model(cfg)
    sum(model([sample([[40, 40, 30, 12, 20]])] * 2).values()).backward()
    spare = any(p.requires_grad and p.grad is None for p in model.parameters())
    assert may_have_spare_parameters(cfg, model) == spare == (name == "surround_large")
