"""The ``train`` command: training, resuming and scoring."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from .. import checkpoint
from ..data import register_dataset
from ..data.catalog import scenes_of
from ..engine import Trainer
from ..engine.plan import labelled_tests, plan_data, warn_if_trained_on
from ..engine.run_folder import RunFolder
from ..engine.scoring import Results, write_submission
from ..errors import DataError, WeightsError
from ..loading import build_config, load_config, overlaid, parse_overrides, read_config_file
from .logs import logging_to

logger = logging.getLogger(__name__)


def train(
    config: str | Path,
    opts: Sequence[Any] = (),
    *,
    data: str | Path | None = None,
    minutes: float | None = None,
    resume: bool = False,
    eval_only: bool = False,
    started: float | None = None,
) -> Results:
    """Train the model of `config` or, with `eval_only`, score its weights.

    The arguments are the command's flags. `minutes` counts from `started`, by ``time.monotonic``.
    """
    overrides = parse_overrides(opts)
    if data is not None:
        overrides["ORIENT.DATA.PATH"] = str(Path(data).expanduser().resolve())
    if "SOLVER.MAX_ITER" in overrides or minutes is not None:
        overrides.setdefault(
            "ORIENT.SOLVER.MINUTES", 0 if "SOLVER.MAX_ITER" in overrides else minutes
        )
    cfg = build_config(overlaid(read_config_file(config), overrides))
    folder = RunFolder(cfg.OUTPUT_DIR)
    with logging_to(quiet=not eval_only):  # a trainer will tell of any fallback itself
        last = folder.last_checkpoint() if resume else None
    if eval_only:
        if not (weights := last or cfg.MODEL.WEIGHTS):
            raise WeightsError(
                "--eval-only needs weights: add MODEL.WEIGHTS path/to/model_final.pth"
            )
        cfg = load_config(config, weights, [item for pair in overrides.items() for item in pair])
    elif last is None:
        folder.refuse_if_used()  # before anything is added to that run's log
    elif "ORIENT.SOLVER.MINUTES" not in overrides:
        earlier = checkpoint.read(last, lazily=True)["config"]
        cfg.ORIENT.SOLVER.MINUTES = earlier["ORIENT.SOLVER.MINUTES"]

    with logging_to(cfg.OUTPUT_DIR):
        if minutes and "SOLVER.MAX_ITER" in overrides:
            logger.warning("SOLVER.MAX_ITER is given, so --minutes does not set it")
        if cfg.ORIENT.DATA.PATH:
            _use_folder(cfg, overrides)
        if eval_only:
            return _evaluate(cfg)
        trainer = Trainer(cfg, started)
        trainer.resume_or_load(resume)
        results = trainer.train()
        logger.info("The model is %s", folder.checkpoint("final"))
        return results


def _use_folder(cfg: CfgNode, overrides: dict[str, Any]) -> None:
    """Register ``ORIENT.DATA.PATH``. If just named, its splits replace the config's."""
    keys = cfg.ORIENT.DATA
    path = Path(keys.PATH)
    name = re.sub(r"\W+", "_", path.name) or "data"
    names = register_dataset(name, path, level=keys.LEVEL, class_field=keys.CLASS_FIELD)
    if "ORIENT.DATA.PATH" not in overrides and set(cfg.DATASETS.TRAIN) & set(names):
        return
    train, trainval, val, test = (
        f"{name}_{split}" for split in ("train", "trainval", "val", "test")
    )
    if "DATASETS.TRAIN" not in overrides:
        cfg.DATASETS.TRAIN = tuple(split for split in (train, trainval) if split in names)[:1]
    if "DATASETS.TEST" not in overrides:
        cfg.DATASETS.TEST = tuple(split for split in (val, test) if split in names)


def _evaluate(cfg: CfgNode) -> Results:
    """Score the labelled test sets, and write a submission for each of the others."""
    names = labelled_tests(cfg, cfg.ORIENT.CLASSES)
    unlabelled = [name for name in cfg.DATASETS.TEST if name not in names and scenes_of(name)]
    if not (names or unlabelled) and cfg.DATASETS.TRAIN:
        names = plan_data(cfg).scored
    if not (names or unlabelled):
        raise DataError("no labelled val or test split to score: name one with DATASETS.TEST")
    model = Trainer.build_model(cfg)
    model.load_state_dict(checkpoint.read(cfg.MODEL.WEIGHTS)["model"], strict=False)
    results = Trainer.test(cfg, model, names)
    warn_if_trained_on(cfg, names)
    for name in unlabelled:
        write_submission(cfg, model, name)
    return results
