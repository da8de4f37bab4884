"""What a run trains on, chooses on and is finally scored on."""

import hashlib
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog

from ..config import chosen_keys
from ..data.catalog import (
    classes_of,
    model_classes,
    register_dataset,
    register_part,
    register_scenes,
    scenes_of,
)
from ..data.labelled_area import divided, held_out_blocks
from ..data.leaks import leaks
from ..data.records import Problem, Scene
from ..data.selection import ClassSelection
from ..data.splits import hold_out, labelled_scenes
from ..data.summary import boxes_of, log_problems
from ..errors import DataError
from ..tiling import Area
from .faults import UnreadableImages

logger = logging.getLogger(__name__)


@dataclass
class DataPlan:
    """The data of a run. Sets are names in ``DatasetCatalog``."""

    classes: tuple[str, ...]
    train: list[Scene]
    training_sets: list[str]  # without any images that are held out
    validation: list[str]
    tests: list[str]
    unreadable: UnreadableImages
    fingerprint: str  # changes with the images' names, sizes and labels, but not their folder
    leaks: list[Problem] = field(default_factory=list)  # scored images that training sees

    @property
    def scored(self) -> list[str]:
        """The sets to score the final weights on."""
        return [*self.validation, *self.tests]


def use_folders(cfg: CfgNode) -> None:
    """Register the folders in ``ORIENT.DATA``. Their splits fill ``DATASETS``, unless it is set."""
    keys, chosen = cfg.ORIENT.DATA, chosen_keys(cfg)
    folders = [Path(path).expanduser() for path in (keys.PATH, *keys.MORE_PATHS) if path]
    splits: dict[str, list[str]] = {"TRAIN": [], "TEST": []}
    for name, folder in _named(folders).items():
        present = register_dataset(name, folder, level=keys.LEVEL, class_field=keys.CLASS_FIELD)
        splits["TRAIN"] += [s for s in (f"{name}_train", f"{name}_trainval") if s in present][:1]
        splits["TEST"] += [s for s in (f"{name}_val", f"{name}_test") if s in present]
    for key, names in splits.items() if folders else ():
        if f"DATASETS.{key}" not in chosen:
            cfg.DATASETS[key] = tuple(names)
    known = [name for name in (*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST) if name in DatasetCatalog]
    if known:  # a misspelled class is refused
        ClassSelection.from_config(cfg).selected(c for name in known for c in classes_of(name))


def _named(folders: Sequence[Path]) -> dict[str, Path]:
    """Each folder once, under its name and, where names repeat, a number."""
    named: dict[str, Path] = {}
    for folder in {folder.resolve(): None for folder in folders}:
        name = re.sub(r"\W+", "_", folder.name) or "data"
        while name in named:
            name += f"_{len(named) + 1}"
        named[name] = folder
    return named


def labelled_tests(cfg: CfgNode, classes: Sequence[str]) -> list[str]:
    """The names in ``DATASETS.TEST`` that have labels. Objects of other classes are refused."""
    selection = ClassSelection.from_config(cfg)
    return [name for name in cfg.DATASETS.TEST if labelled_scenes([name], classes, selection)]


def training_scenes(cfg: CfgNode) -> list[Scene]:
    """Those of ``DATASETS.TRAIN``, with the model's class numbers. Some may be damaged."""
    if not cfg.DATASETS.TRAIN:
        raise DataError("nothing to train on: give --data, or set DATASETS.TRAIN")
    return labelled_scenes(cfg.DATASETS.TRAIN, model_classes(cfg), ClassSelection.from_config(cfg))


def plan_data(cfg: CfgNode, holding_out: bool = True) -> DataPlan:
    """Validation is on the test sets named ``*_val``, or else on a hold-out from training."""
    train, names, classes = training_scenes(cfg), list(cfg.DATASETS.TRAIN), model_classes(cfg)
    unreadable = UnreadableImages(len(train), cfg.ORIENT.DATA.UNREADABLE)
    unreadable.note(scene.damage for scene in train if scene.damage)
    train = [scene for scene in train if not scene.damage]
    tests = labelled_tests(cfg, classes)
    for name in (name for name in cfg.DATASETS.TEST if name not in tests):
        logger.warning(
            "%s has no labels (%d images), so it is not scored", name, len(scenes_of(name))
        )
    validation = [name for name in tests if name.endswith("_val")]
    tests = [name for name in tests if name not in validation]
    if holding_out and not validation:
        train, held = hold_out(train, cfg.ORIENT.DATA.HOLD_OUT)
        names, validation = _register_hold_out(names, {scene.image for scene in held})
    whole, share = train, holding_out * cfg.ORIENT.DATA.HOLD_OUT
    if share and not validation and (areas := held_out_blocks(train, share)):
        blocks = {scene.image: area for scene, area in zip(train, areas, strict=True)}
        train = [divided(scene, blocks[scene.image])[0] for scene in train]
        names, validation = _register_blocks(names, blocks)
    seen = _learnable_classes(train)
    if not seen:
        raise DataError(
            f"{' and '.join(cfg.DATASETS.TRAIN)}: no labelled object to train on. Those that are "
            "held out, under 1 px wide, outside their image or have a 'difficult' of 2 do not count"
        )
    if unseen := [name for index, name in enumerate(classes) if index not in seen]:
        logger.warning("No training objects of: %s", ", ".join(unseen))
    plan = DataPlan(classes, train, names, validation, tests, unreadable, _fingerprint(whole))
    apart = plan.scored if train is whole else tests  # blocks share their images by design
    plan.leaks = [leak for name in apart for leak in leaks(train, scenes_of(name), name)]
    log_problems(plan.leaks)
    return plan


def _register_hold_out(names: list[str], held: set[Path]) -> tuple[list[str], list[str]]:
    """The sets to train on, and those to validate on."""
    kept, validation = [], []
    for name in names:
        if count := sum(scene.image in held for scene in scenes_of(name)):
            register_part(f"{name}_holdout", name, held.__contains__)
            register_part(f"{name}_kept", name, lambda image: image not in held)
            validation.append(f"{name}_holdout")
            logger.info("No val split: %d training images are held out as %s_holdout", count, name)
        kept.append(f"{name}_kept" if count else name)
    return kept, validation


def _register_blocks(names: list[str], blocks: dict[Path, Area]) -> tuple[list[str], list[str]]:
    """The same for blocks of ground in each image."""
    validation = []
    for name in names:
        parts = [divided(s, blocks[s.image]) for s in scenes_of(name) if s.image in blocks]
        register_scenes(f"{name}_kept", [kept for kept, _ in parts], classes_of(name))
        if count := sum(int((held.difficult == 0).sum()) for _, held in parts):
            validation.append(f"{name}_holdout")
            register_scenes(validation[-1], [held for _, held in parts], classes_of(name))
            logger.info(
                "No val split: blocks of ground with %d objects are held out as %s",
                *(count, validation[-1]),
            )
    return [f"{name}_kept" for name in names], validation


def _fingerprint(scenes: Sequence[Scene]) -> str:
    digest = hashlib.sha1()
    for scene in scenes:
        digest.update(ascii((scene.image.name, scene.height, scene.width)).encode())
        for column in scene.quads.round(2), scene.classes, scene.difficult:
            digest.update(column.tobytes())
    return digest.hexdigest()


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
