"""Choosing what to train on, and what to validate on when a data set has no ``val``."""

import random
from collections.abc import Sequence

from .catalog import classes_of, scenes_of
from .copies import identical_groups
from .records import Scene
from .selection import ALL_CLASSES, ClassMatch, ClassSelection

_FEWEST_TO_HOLD_OUT = 5  # with fewer distinct images, training needs them all


def labelled_scenes(
    names: Sequence[str], classes: Sequence[str], selection: ClassSelection = ALL_CLASSES
) -> list[Scene]:
    """The labelled scenes of these data sets, with their classes indexed as in `classes`."""
    matches = {name: ClassMatch(classes_of(name), classes, selection) for name in names}
    return [matches[name](scene) for name in names for scene in scenes_of(name) if scene.labelled]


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
