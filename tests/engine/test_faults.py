import copy
import errno
import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
import torch
from detectron2.engine import HookBase
from helpers import QUICK, resuming, write_text

import d2_orient
from d2_orient import DataError, OrientError, Trainer, checkpoint
from d2_orient.errors import Stopped
from d2_orient.workflows.train import train


class Before(HookBase):
    def __init__(self, step, act):
        self.step, self.act = step, act

    def before_step(self):
        if self.trainer.iter == self.step:
            self.act()


def weights(folder):
    return checkpoint.read(folder / "model_final.pth")["model"]


def names(folder):
    return sorted(path.stem[6:] for path in folder.glob("*.pth"))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_stops(config, tmp_path, number):
    Trainer(config("MODEL.DEVICE", "cpu", folder="alone")).train()
    trainer = Trainer(config("MODEL.DEVICE", "cpu", "DATALOADER.NUM_WORKERS", 1))
    trainer.register_hooks([Before(3, lambda: os.kill(os.getpid(), number))])
    with pytest.raises(Stopped):
        trainer.train()
    assert names(tmp_path / "run") == ["0000003"]
    resuming(config("MODEL.DEVICE", "cpu")).train()
    torch.testing.assert_close(
        weights(tmp_path / "run"), weights(tmp_path / "alone"), atol=0, rtol=0
    )


def test_old_checkpoints_are_pruned_and_damaged_ones_passed_over(config, tmp_path, caplog):
    cfg, run = config("SOLVER.CHECKPOINT_PERIOD", 1), tmp_path / "run"
    Trainer(cfg).train()
    assert names(run) == ["0000002", "0000003", "0000004", "best", "final"]
    write_text(run / "model_final.pth", (run / "model_final.pth").read_bytes()[:9999])
    flipped = bytearray((run / "model_0000004.pth").read_bytes())
    flipped[len(flipped) // 2] ^= 1
    write_text(run / "model_0000004.pth", bytes(flipped))
    assert resuming(cfg).start_iter == 4
    assert "Falling back to model_0000003.pth" in caplog.text


def test_a_full_disk_loses_nothing(config, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    trainer = Trainer(config("SOLVER.CHECKPOINT_PERIOD", 2))
    trainer.register_hooks([Before(3, lambda: monkeypatch.setattr(os, "fsync", full))])
    with pytest.raises(OrientError, match=r"No space left.*--resume"):
        trainer.train()
    assert (names(tmp_path / "run"), list(tmp_path.glob("run/.*partial"))) == (["0000001"], [])
    assert resuming(config()).start_iter == 2


def test_resuming_with_other_data_or_another_model_is_refused(config):
    Trainer(config()).train()
    with pytest.raises(DataError, match="other images or labels"):
        resuming(config("DATASETS.TRAIN", "gen_val"))
    with pytest.raises(OrientError, match="another model"):
        resuming(config(name="soba_nano"))


@pytest.mark.parametrize("length", [10, 3000])
def test_damaged_images_are_named_and_never_left_out_of_a_score(generated, tmp_path, length):
    data = shutil.copytree(generated, tmp_path / "bad")

    def damage(*stems):
        for image in (data / stem.split("_")[0] / f"images/{stem}.png" for stem in stems):
            write_text(image, image.read_bytes()[:length])

    damage("train_003", "val_001")
    opts = [*QUICK, "SOLVER.MAX_ITER", 15, "OUTPUT_DIR"]
    train("surround_nano", [*opts, tmp_path], data=data)
    assert (tmp_path / "log.txt").read_text().count("train_003.png cannot be read") == 1
    scores = json.loads((tmp_path / "inference/bad_val/scores.json").read_text())
    assert (scores["images"], "val_001.png" in scores["unreadable"][0]) == (4, True)
    damage("train_004")
    with pytest.raises(DataError, match="2 of 12 training images"):
        train("surround_nano", [*opts, tmp_path / "again"], data=data)


def test_a_step_that_is_not_finite_changes_nothing(config, tmp_path, caplog):
    trainer, states = Trainer(config()), []
    std = trainer.model.pixel_std.clone()
    spoil, mend = trainer.model.pixel_std.zero_, lambda: trainer.model.pixel_std.copy_(std)

    def remember():
        models = trainer.model, trainer.predicting_model
        tensors = [{k: v for k, v in m.state_dict().items() if k != "pixel_std"} for m in models]
        states.append(copy.deepcopy([*tensors, trainer.optimizer.state_dict()["state"]]))

    trainer.register_hooks([Before(step, remember) for step in (2, 4, 5)])
    trainer.register_hooks([Before(2, spoil), Before(4, mend)])
    trainer.train()
    assert caplog.text.count("is not finite") == 2
    torch.testing.assert_close(states[0], states[1], atol=0, rtol=0)
    with pytest.raises(AssertionError):
        torch.testing.assert_close(states[1][0], states[2][0], atol=0, rtol=0)
    assert all(tensor.isfinite().all() for tensor in weights(tmp_path / "run").values())


def test_running_out_of_memory_names_the_keys(config):
    trainer = Trainer(config())
    trainer.model.head.register_forward_hook(lambda *_: torch.empty(1 << 55, dtype=torch.uint8))
    with pytest.raises(OrientError, match=r"out of memory.*IMS_PER_BATCH"):
        trainer.train()


def test_accumulation_averages_the_parts(config):
    gradients = []
    for parts in 1, 2:
        trainer = Trainer(config("ORIENT.SOLVER.ACCUMULATE", parts, "ORIENT.PRECISION", "float32"))
        trainer.stepper.backward(
            [window for window in trainer.data_loader.batch(0) for _ in range(parts)]
        )
        gradients.append(trainer.model.head.output.weight.grad)
    torch.testing.assert_close(*gradients)


def test_rate_and_steps_follow_the_batch_unless_they_are_set():
    def solver(name, *opts):
        keys = d2_orient.load_config(name, opts=["SOLVER.IMS_PER_BATCH", *opts]).SOLVER
        return keys.BASE_LR, keys.MAX_ITER

    assert solver("soba_R50", "24") == (0.024, 8000)
    assert solver("surround_R50", 4) == (0.0000625, 4 * 260000)
    assert solver("soba_R50", 24, "SOLVER.BASE_LR", 0.1, "SOLVER.MAX_ITER", 9) == (0.1, 9)


@pytest.mark.parametrize("name", ["surround_nano", "soba_nano"])
def test_two_processes_train_stop_resume_and_score_as_one(generated, trained, tmp_path, name):
    data = shutil.copytree(generated, tmp_path / "gen")
    for labels in sorted(data.glob("train/labelTxt/*"))[3:]:
        write_text(labels, "")
    opts = [*QUICK, "SOLVER.MAX_ITER", 35, "MODEL.DEVICE", "cpu", "ORIENT.AUGMENT.ON_OBJECT", 0.5]
    opts += ["ORIENT.AUGMENT.MOSAIC", 0, "ORIENT.TEST.SCORE_THRESHOLD", 0.01]
    # Too few steps to find anything unless they start from weights.
    start = ["MODEL.WEIGHTS", trained / "model_final.pth"] if name == "surround_nano" else []
    opts += ["SOLVER.BASE_LR", 1e-4]
    words = ["-m", "d2_orient", "train", "--config-file", name, "--data", data, "--resume", *opts]
    words = list(map(str, [*words, *start, "OUTPUT_DIR", tmp_path]))
    options = {"env": os.environ | {"CUDA_VISIBLE_DEVICES": ""}, "text": True}
    first = [sys.executable, "-u", *words, "--num-gpus", "2"]
    with subprocess.Popen(first, stdout=subprocess.PIPE, **options) as process:
        next(line for line in process.stdout if line.startswith("step"))
        process.terminate()
        assert "Stopped after step" in process.stdout.read()
    assert process.returncode == 128 + signal.SIGTERM
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    done = subprocess.run([*torchrun, *words], capture_output=True, **options)
    assert (done.returncode, "Resuming after step" in done.stdout) == (0, True), done.stderr

    two = json.loads((tmp_path / "inference/gen_val/scores.json").read_text())
    alone = [*opts, "OUTPUT_DIR", tmp_path]
    one = train(name, alone, data=data, eval_only=True, resume=True)["gen_val"]["bbox"]
    assert two["images"] == 4
    assert two["AP50_95_voc12"] == pytest.approx(one["AP50_95_voc12"], abs=1e-3)
    assert two["AP50_voc12"] > 10 or not start
    # With one window each, many of those steps had objects in only one of the two processes.
    windows = resuming(d2_orient.load_config(tmp_path / "config.yaml")).data_loader
    filled = [[len(w["instances"]) > 0 for w in windows.batch(step)] for step in range(35)]
    assert [True, False] in filled
