"""The ``train`` command: training, resuming and scoring."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from .. import checkpoint
from ..config import parse_overrides, resolve, user_config, with_values
from ..data.catalog import scenes_of
from ..engine import Trainer
from ..engine.plan import labelled_tests, plan_data, use_folders, warn_if_trained_on
from ..engine.run_folder import RunFolder
from ..engine.scoring import Results, write_submission
from ..errors import DataError, WeightsError
from ..modeling import build_detector
from ..modeling.weights import load_trained
from ..system.logs import logging_to

logger = logging.getLogger(__name__)


def train(
    config: str | Path,
    opts: Sequence[Any] = (),
    *,
    data: str | Path | Sequence[str | Path] = (),
    minutes: float | None = None,
    resume: bool = False,
    eval_only: bool = False,
    started: float | None = None,
) -> Results:
    """Train the model of `config` or, with `eval_only`, score its weights.

    The arguments are the command's flags. `minutes` counts from `started`, by ``time.monotonic``.
    """
    overrides = parse_overrides(opts)
    folders = [data] if isinstance(data, str | Path) else data
    if paths := [str(Path(folder).expanduser().resolve()) for folder in folders]:
        overrides |= {"ORIENT.DATA.PATH": paths[0], "ORIENT.DATA.MORE_PATHS": paths[1:]}
    if minutes is not None and "SOLVER.MAX_ITER" not in overrides:
        overrides.setdefault("ORIENT.SOLVER.MINUTES", minutes)
    cfg = user_config(config, overrides)
    folder = RunFolder(cfg.OUTPUT_DIR)
    with logging_to(quiet=not eval_only):  # a trainer will tell of any fallback itself
        last = folder.last_checkpoint() if resume else None
    if eval_only:
        if not (weights := last or cfg.MODEL.WEIGHTS):
            raise WeightsError("--eval-only needs weights: add --weights path/to/model_final.pth")
        cfg = resolve(with_values(cfg, {"MODEL.WEIGHTS": str(weights)}), stock_classes=False)
    elif last is None:
        folder.refuse_if_used()  # before anything is added to that run's log

    with logging_to(cfg.OUTPUT_DIR):
        if eval_only:
            return _evaluate(cfg)
        if minutes and "SOLVER.MAX_ITER" in overrides:
            logger.warning("SOLVER.MAX_ITER is given, so --minutes does not set it")
        trainer = Trainer(cfg, started)
        trainer.resume_or_load(resume)
        results = trainer.train()
        logger.info("The model is %s", folder.checkpoint("final"))
        return results


def _evaluate(cfg: CfgNode) -> Results:
    """Score the labelled test sets, and write a submission for each of the others."""
    cfg.defrost()
    use_folders(cfg)
    model = build_detector(cfg)
    load_trained(model, checkpoint.read(cfg.MODEL.WEIGHTS))
    names = labelled_tests(cfg, model.classes)
    unlabelled = [name for name in cfg.DATASETS.TEST if name not in names and scenes_of(name)]
    if not (names or unlabelled) and cfg.DATASETS.TRAIN:
        names = plan_data(cfg).scored
    if not (names or unlabelled):
        raise DataError("no labelled val or test split to score: name one with DATASETS.TEST")
    results = {
        name: Trainer.test(with_values(cfg, {"DATASETS.TEST": (name,)}), model) for name in names
    }
    warn_if_trained_on(cfg, names)
    for name in unlabelled:
        write_submission(cfg, model, name)
    return results
