"""`Trainer` extends as Detectron2's ``DefaultTrainer`` does."""

import json

import pytest
import torch
from detectron2.data import build_detection_test_loader, build_detection_train_loader
from detectron2.engine import HookBase, hooks
from detectron2.evaluation import DatasetEvaluator, DatasetEvaluators
from detectron2.solver import build_lr_scheduler, build_optimizer
from helpers import resuming

from d2_orient import RotatedDatasetMapper, Trainer, checkpoint


class Counter(DatasetEvaluator):
    def reset(self):
        self.images = 0

    def process(self, inputs, outputs):
        self.images += len(outputs)

    def evaluate(self):
        return {"count": {"images": self.images}}


class Mine(Trainer):
    @classmethod
    def build_model(cls, cfg):
        model = super().build_model(cfg)
        model.head.output.bias.requires_grad_(False).data.fill_(-3)
        return model

    @classmethod
    def build_optimizer(cls, cfg, model):
        return build_optimizer(cfg, model)

    @classmethod
    def build_lr_scheduler(cls, cfg, optimizer):
        return build_lr_scheduler(cfg, optimizer)

    @classmethod
    def build_train_loader(cls, cfg):
        mapper = RotatedDatasetMapper(cfg, True)
        return build_detection_train_loader(cfg, mapper=lambda r: cls.seen.append(r) or mapper(r))

    @classmethod
    def build_test_loader(cls, cfg, name):
        return build_detection_test_loader(cfg, name, mapper=RotatedDatasetMapper(cfg, False))

    @classmethod
    def build_evaluator(cls, cfg, name):
        return DatasetEvaluators([super().build_evaluator(cfg, name), Counter()])


def test_each_override_is_used_and_the_run_resumes(config, tmp_path):
    Mine.seen = []
    opts = ["DATASETS.TEST", (), "ORIENT.DATA.HOLD_OUT", 0.25, "SOLVER.STEPS", (4,)]
    opts += ["SOLVER.WARMUP_ITERS", 0, "SOLVER.BASE_LR", 1e-3]
    trainer = Mine(config(*opts))
    result = trainer.train()["gen_train_holdout"]
    assert (result["count"], "AP50_voc12" in result["bbox"]) == ({"images": 3}, True)
    assert len({record["file_name"] for record in Mine.seen}) == 9  # none that is held out
    assert (
        checkpoint.read(tmp_path / "run/model_final.pth")["model"]["head.output.bias"] == -3
    ).all()
    assert isinstance(trainer.optimizer, torch.optim.SGD)
    resumed = Mine(config(*opts, "SOLVER.MAX_ITER", 8))
    resumed.resume_or_load()
    assert resumed.optimizer.param_groups[0]["lr"] == pytest.approx(1e-4)
    assert resumed.optimizer.state


def test_detectron2s_scheduler_hook_changes_nothing(config):
    plain, hooked = (Trainer(config("MODEL.DEVICE", "cpu", folder=name)) for name in "ab")
    hooked.register_hooks([hooks.LRScheduler()])
    plain.train(), hooked.train()
    torch.testing.assert_close(plain.model.state_dict(), hooked.model.state_dict(), atol=0, rtol=0)


def test_detectron2s_checkpointing_hooks_work(config, trained, tmp_path):
    cfg = config("TEST.EVAL_PERIOD", 2, "MODEL.WEIGHTS", trained / "model_final.pth")
    trainer, run = Trainer(cfg), tmp_path / "run"
    best = hooks.BestCheckpointer(2, trainer.checkpointer, "bbox/AP50_voc12", "min")
    trainer.register_hooks([best, hooks.PeriodicCheckpointer(trainer.checkpointer, 5)])
    trainer.train()
    rows = map(json.loads, (run / "metrics.json").read_text().splitlines())
    scores = {row["iteration"]: row["bbox/AP50_voc12"] for row in rows if "bbox/AP50_voc12" in row}
    assert checkpoint.read(run / "model_best.pth")["iteration"] + 1 == min(scores, key=scores.get)
    assert "trainer" in checkpoint.read(run / "model_0000004.pth")
    assert (run / "last_checkpoint").read_text() == "model_final.pth"


def test_a_hooks_state_is_resumed(config):
    class Tally(HookBase):
        steps = 0

        def after_step(self):
            self.steps += 1

        def state_dict(self):
            return {"steps": self.steps}

        def load_state_dict(self, state):
            self.steps = state["steps"]

    for steps in 2, 5:
        trainer = Trainer(config("SOLVER.MAX_ITER", steps))
        trainer.register_hooks([tally := Tally()])
        trainer.resume_or_load()
        trainer.train()
        assert tally.steps == steps


def test_training_from_python_shows_progress_and_writes_a_log(config, tmp_path, capsys):
    Trainer(config()).train()
    assert capsys.readouterr().out.count("step 6/6") == 1
    assert (tmp_path / "run/log.txt").read_text().count("step 6/6") == 1
    model = resuming(cfg := config()).predicting_model
    assert set(Trainer.test(cfg, model)) == {"bbox"}
    assert Trainer.test(cfg, model, Counter()) == {"count": {"images": 4}}
