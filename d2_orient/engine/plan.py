"""What a run trains on, chooses on and is finally scored on."""

import logging
from dataclasses import dataclass

import numpy as np
from detectron2.config import CfgNode

from ..data.catalog import classes_of, register_scenes, scenes_of
from ..data.records import Scene
from ..data.splits import hold_out, labelled_scenes
from ..errors import DataError
from ..tiling import fit_factor

logger = logging.getLogger(__name__)


@dataclass
class DataPlan:
    """The data of a run. Validation and test sets are names in ``DatasetCatalog``."""

    classes: tuple[str, ...]
    train: list[Scene]
    validation: str | None
    tests: list[str]

    @property
    def scored(self) -> list[str]:
        """The sets to score the final weights on."""
        return [*filter(None, [self.validation]), *self.tests]


def labelled_tests(cfg: CfgNode, classes: tuple[str, ...]) -> list[str]:
    """The names in ``DATASETS.TEST`` that have labels. Objects of other classes are refused."""
    names = []
    for name in cfg.DATASETS.TEST:
        if labelled_scenes([name], classes):
            names.append(name)
        else:
            logger.warning(
                "%s has no labels (%d images), so it is not scored", name, len(scenes_of(name))
            )
    return names


def plan_data(cfg: CfgNode) -> DataPlan:
    """Validation is the first test set named ``*_val``, or else a hold-out of the training set."""
    names = cfg.DATASETS.TRAIN
    if not names:
        raise DataError("nothing to train on: give --data, or set DATASETS.TRAIN")
    classes = tuple(
        cfg.ORIENT.CLASSES or dict.fromkeys(c for name in names for c in classes_of(name))
    )
    train = labelled_scenes(names, classes)
    if not any(len(scene.quads) for scene in train):
        raise DataError(f"{' and '.join(names)}: no labelled object to train on")
    tests = labelled_tests(cfg, classes)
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
    _warn_of_large_objects(cfg, train)
    return DataPlan(classes, train, validation, [name for name in tests if name != validation])


def _warn_of_large_objects(cfg: CfgNode, scenes: list[Scene]) -> None:
    """An object that no crop can show enough of is always ignored, and so never learned."""
    keys, resize = cfg.ORIENT.AUGMENT, cfg.ORIENT.INPUT
    smallest = min(keys.SCALES) * min(keys.JITTER) * (resize.SCALE or 1)
    extents = np.concatenate(
        [
            np.ptp(s.quads, axis=1).max(1) * fit_factor(s.height, s.width, resize.LONGER_SIDE)
            for s in scenes
        ]
    )
    if count := (extents * smallest * keys.MIN_VISIBLE > keys.CROP).sum():
        logger.warning(
            "%d of %d training objects are too large for a %d px crop: "
            "raise ORIENT.AUGMENT.CROP or lower ORIENT.INPUT.SCALE",
            count,
            len(extents),
            keys.CROP,
        )
