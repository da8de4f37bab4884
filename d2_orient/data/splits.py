"""Choosing what to train on, and what to validate on when a data set has no ``val``."""

import dataclasses
import random
from collections.abc import Sequence

import numpy as np

from ..errors import DataError
from .catalog import classes_of, scenes_of
from .classes import class_key
from .copies import identical_groups
from .records import Scene

_FEWEST_TO_HOLD_OUT = 5  # with fewer distinct images, training needs them all


def labelled_scenes(names: Sequence[str], classes: Sequence[str]) -> list[Scene]:
    """The labelled scenes of these data sets, with their classes indexed as in `classes`."""
    index = {class_key(name): position for position, name in enumerate(classes)}
    scenes = []
    for name in names:
        own = classes_of(name)
        lookup = np.array([index.get(class_key(key), -1) for key in own], np.int64)
        for scene in scenes_of(name):
            if len(unknown := scene.classes[lookup[scene.classes] < 0]):
                raise DataError(
                    f"{scene.image} in {name} has an object of class {own[unknown[0]]!r}, "
                    f"but the model's classes are {list(classes)}"
                )
            if scene.labelled:
                scenes.append(dataclasses.replace(scene, classes=lookup[scene.classes]))
    return scenes


def hold_out(scenes: list[Scene], share: float) -> tuple[list[Scene], list[Scene]]:
    """Split into (train, validation), the same way every time. Identical files stay together."""
    if not share:
        return scenes, []
    groups = identical_groups([scene.image for scene in scenes])
    if len(groups) < _FEWEST_TO_HOLD_OUT:
        return scenes, []
    held = set().union(*random.Random(0).sample(groups, max(1, round(share * len(groups)))))
    kept = [scene for position, scene in enumerate(scenes) if position not in held]
    return kept, [scenes[position] for position in sorted(held)]
