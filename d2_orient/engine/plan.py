"""What a run trains on, chooses on and is finally scored on."""

import hashlib
import logging
from dataclasses import dataclass

import numpy as np
from detectron2.config import CfgNode

from ..data.catalog import classes_of_all, register_scenes, scenes_of
from ..data.records import Scene
from ..data.splits import hold_out, labelled_scenes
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
    if not any(len(scene.quads) for scene in train):
        raise DataError(f"{' and '.join(names)}: no labelled object to train on")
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
    seen = set(np.concatenate([scene.classes for scene in train]))
    if unseen := [name for index, name in enumerate(classes) if index not in seen]:
        logger.warning("No training objects of: %s", ", ".join(unseen))
    tests = [name for name in tests if name != validation]
    return DataPlan(classes, train, validation, tests, unreadable)
