import json
from types import SimpleNamespace

import pytest
import torch
from detectron2.engine import HookBase
from helpers import resuming

import d2_orient
from d2_orient import OrientError, Trainer, checkpoint
from d2_orient.engine import hooks, mining
from d2_orient.engine.run_folder import RunFolder


class StopAt(HookBase):
    def __init__(self, step):
        self.step = step

    def before_step(self):
        if self.trainer.iter == self.step:
            raise KeyboardInterrupt


@pytest.mark.parametrize("name", ["surround_nano", "soba_nano"])
def test_a_resumed_run_ends_with_the_same_weights(config, tmp_path, monkeypatch, name):
    monkeypatch.setattr(mining, "_FEWEST_STEPS", 1)  # so that it mines before and after the stop
    monkeypatch.setattr(mining, "_BUDGET", 2)
    opts = ["SOLVER.CHECKPOINT_PERIOD", 3, "MODEL.DEVICE", "cpu", "ORIENT.AUGMENT.MINED", 0.5]
    opts += ["ORIENT.TEST.SCORE_THRESHOLD", 0.001]
    Trainer(config(*opts, name=name, folder="alone")).train()
    stopped = Trainer(config(*opts, name=name))
    stopped.register_hooks([StopAt(5)])
    with pytest.raises(KeyboardInterrupt):
        stopped.train()
    resumed = resuming(config(*opts, "SEED", -1, name=name))
    assert resumed.start_iter == 3
    resumed.train()
    first, second = (
        checkpoint.read(tmp_path / run / "model_final.pth") for run in ("alone", "run")
    )
    torch.testing.assert_close(first["model"], second["model"], atol=0, rtol=0)
    assert len(first["trainer"]["hooks"]["FalseAlarmMiner"]["found"][0])


def test_a_run_leaves_the_usual_files(config, tmp_path, device):
    Trainer(
        config("TEST.EVAL_PERIOD", 2, "SOLVER.CHECKPOINT_PERIOD", 4, "MODEL.DEVICE", device)
    ).train()
    run = tmp_path / "run"
    assert sorted(path.name for path in run.glob("*.pth")) == [
        "model_0000001.pth",
        "model_0000003.pth",
        "model_best.pth",
        "model_final.pth",
    ]
    assert (run / "last_checkpoint").read_text() == "model_final.pth"
    assert list(run.glob("events.out.tfevents.*"))
    metrics = [json.loads(line) for line in (run / "metrics.json").read_text().splitlines()]
    assert [row["iteration"] for row in metrics if "gen_val/AP50_voc12" in row] == [2, 4, 6]
    assert d2_orient.load_config(run / "config.yaml").ORIENT.CLASSES == ("plane", "ship", "vehicle")
    resumed = resuming(config("MODEL.DEVICE", device, "SOLVER.MAX_ITER", 8))
    resumed.train()
    assert (resumed.start_iter, resumed.iter) == (6, 8)
    with pytest.raises(OrientError, match="cannot resume"):
        resuming(config("ORIENT.SOLVER.OPTIMIZER", "sgd"))


def test_a_new_run_leaves_anothers_checkpoints_alone(config, tmp_path):
    first, second = Trainer(config()), Trainer(config())
    with RunFolder(tmp_path / "run").in_use(), pytest.raises(OrientError, match="another run is"):
        first.train()
    first.train()
    before = (tmp_path / "run/model_final.pth").read_bytes()
    for start in second.train, Trainer(config()).train:
        with pytest.raises(OrientError, match="--resume"):
            start()
    assert (tmp_path / "run/model_final.pth").read_bytes() == before


@pytest.mark.parametrize("classes", [("vehicle", "bridge", "plane", "ship"), ("ship", "a", "b")])
def test_fine_tuning_keeps_each_class_by_its_name(config, trained, caplog, classes):
    cfg = config("MODEL.WEIGHTS", trained / "model_final.pth", "ORIENT.CLASSES", classes)
    if "plane" not in classes:
        cfg.ORIENT.DATA.RENAME = ("plane=a", "vehicle=b")
    model = Trainer(cfg).model
    state, stored = model.cpu().state_dict(), checkpoint.read(cfg.MODEL.WEIGHTS)["model"]
    changed = [name for name in stored if not torch.equal(stored[name], state[name])]
    assert changed == [
        f"{part}.output.{kind}" for part in ("head", "refiner") for kind in ("weight", "bias")
    ]
    old, new = stored["head.output.bias"], state["head.output.bias"]
    ship = 4 * classes.index("ship")
    assert torch.equal(new[ship : ship + 4], old[4:8])
    assert torch.equal(new[-6:], old[-6:])
    assert new[4:8].sigmoid().tolist() == pytest.approx([0.01] * 4)
    assert f"starting afresh: head.output for {classes[1]}" in caplog.text


def test_divergence_stops_the_run(config):
    with pytest.raises(OrientError, match="diverged"):
        Trainer(config("SOLVER.BASE_LR", 1e30, "SOLVER.MAX_ITER", 20)).train()


def test_objects_too_large_for_the_crop_are_reported(config, caplog):
    Trainer(config("ORIENT.INPUT.SCALE", 4, "ORIENT.INPUT.LEVELS", 1))
    assert "too large for" in caplog.text


@pytest.mark.parametrize(
    "pace",
    [
        lambda step: 0.1,
        lambda step: 5 if step < 2 else 0.1 + step / 1e4,
        lambda step: 3.5 if step < 15 else 0.1,  # as while large images are first decoded
    ],
)
def test_the_clock_ends_the_run_on_time(monkeypatch, pace):
    now = [10.0]  # spent on starting up
    monkeypatch.setattr(hooks, "time", SimpleNamespace(monotonic=lambda: now[0]))
    clock = hooks.Clock(0, 3, 50, lambda steps: steps / 10 * (run.iter < 100))
    storage = SimpleNamespace(put_scalar=lambda *_: None)
    run = clock.trainer = SimpleNamespace(iter=0, max_iter=40_000, storage=storage)
    while run.iter < run.max_iter:
        clock.before_step()
        now[0] += pace(run.iter)
        clock.after_step()
        run.iter += 1
    assert 176 < now[0] + 50 * pace(run.iter) <= 180
