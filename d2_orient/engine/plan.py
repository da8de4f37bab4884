"""What a run trains on, chooses on and is finally scored on."""

import hashlib
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from detectron2.config import CfgNode

from ..data.catalog import classes_of_all, register_scenes, scenes_of
from ..data.leaks import leaks
from ..data.records import Problem, Scene
from ..data.splits import hold_out, labelled_scenes
from ..data.summary import boxes_of, log_problems
from ..errors import DataError
from .faults import UnreadableImages

logger = logging.getLogger(__name__)


@dataclass
class DataPlan:
    """The data of a run. Validation and test sets are names in ``DatasetCatalog``."""

    classes: tuple[str, ...]
    train: list[Scene]
    validation: str | None
    tests: list[str]
    unreadable: UnreadableImages
    leaks: list[Problem] = field(default_factory=list)  # scored images that training sees

    @property
    def scored(self) -> list[str]:
        """The sets to score the final weights on."""
        return [*filter(None, [self.validation]), *self.tests]

    @property
    def fingerprint(self) -> str:
        """Changes with the training images' names, sizes and labels, but not their folder."""
        digest = hashlib.sha1()
        for scene in self.train:
            digest.update(ascii((scene.image.name, scene.height, scene.width)).encode())
            for column in scene.quads.round(2), scene.classes, scene.difficult:
                digest.update(column.tobytes())
        return digest.hexdigest()


def labelled_tests(cfg: CfgNode, classes: tuple[str, ...]) -> list[str]:
    """The names in ``DATASETS.TEST`` that have labels. Objects of other classes are refused."""
    return [name for name in cfg.DATASETS.TEST if labelled_scenes([name], classes)]


def plan_data(cfg: CfgNode) -> DataPlan:
    """Validation is the first test set named ``*_val``, or else a hold-out of the training set."""
    names = cfg.DATASETS.TRAIN
    if not names:
        raise DataError("nothing to train on: give --data, or set DATASETS.TRAIN")
    classes = tuple(cfg.ORIENT.CLASSES or classes_of_all(names))
    train = labelled_scenes(names, classes)
    unreadable = UnreadableImages(len(train), cfg.ORIENT.DATA.UNREADABLE)
    unreadable.note(scene.damage for scene in train if scene.damage)
    train = [scene for scene in train if not scene.damage]
    tests = labelled_tests(cfg, classes)
    for name in (name for name in cfg.DATASETS.TEST if name not in tests):
        logger.warning(
            "%s has no labels (%d images), so it is not scored", name, len(scenes_of(name))
        )
    validation = next((name for name in tests if name.endswith("_val")), None)
    if validation is None:
        train, held = hold_out(train, cfg.ORIENT.DATA.HOLD_OUT)
        if held:
            validation = f"{names[0]}_holdout"
            register_scenes(validation, held, classes)
            logger.info(
                "No val split: %d training images are held out as %s", len(held), validation
            )
    seen = _learnable_classes(train)
    if not seen:
        raise DataError(
            f"{' and '.join(names)}: no labelled object to train on. Those that are held out, "
            "under 1 px wide, outside their image or have a 'difficult' of 2 do not count"
        )
    if unseen := [name for index, name in enumerate(classes) if index not in seen]:
        logger.warning("No training objects of: %s", ", ".join(unseen))
    tests = [name for name in tests if name != validation]
    plan = DataPlan(classes, train, validation, tests, unreadable)
    plan.leaks = [leak for name in plan.scored for leak in leaks(train, scenes_of(name), name)]
    log_problems(plan.leaks)
    return plan


def _learnable_classes(scenes: Sequence[Scene]) -> set[int]:
    if not scenes:
        return set()
    boxes, counts = boxes_of(scenes), [len(scene.quads) for scene in scenes]
    limits = np.repeat([(scene.width, scene.height) for scene in scenes], counts, axis=0)
    inside = ((boxes[:, :2] >= 0) & (boxes[:, :2] <= limits)).all(1)
    classes, difficult = np.concatenate([(s.classes, s.difficult) for s in scenes], axis=1)
    return set(classes[inside & (boxes[:, 3] >= 1) & (difficult < 2)].tolist())


def warn_if_trained_on(cfg: CfgNode, names: Sequence[str]) -> None:
    """Go by the data sets' names alone, since the training images may not be at hand."""
    for name in names:
        whole = re.sub(r"_(train|val)$", "_trainval", name)
        parts = (name.replace("_trainval", part) for part in ("_train", "_val"))
        if trained := {name, whole, *parts} & set(cfg.DATASETS.TRAIN):
            logger.warning(
                "%s is scored, but DATASETS.TRAIN has %s: its scores say nothing of new images",
                name,
                min(trained),
            )
