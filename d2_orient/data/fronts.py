"""Which labels start with the edge that is their object's front."""

from collections.abc import Sequence

import numpy as np

from .classes import class_key
from .records import Scene

# DOTA's classes with a front. An aircraft may be wider than it is long, but the others are not.
_AIRCRAFT, _SLENDER = ("plane", "helicopter"), ("ship", "small-vehicle", "large-vehicle")
_FEWEST = 20  # objects, for their corner order to be judged
_MOST_IN_A_HALF_TURN, _LEAST_END_FIRST = 0.9, 0.75


def fronts_of(quads: np.ndarray) -> np.ndarray:
    """``[N, 2]`` steps from the middle of each quadrilateral's third edge to that of its first."""
    return (quads[:, 0] + quads[:, 1] - quads[:, 2] - quads[:, 3]) / 2


def classes_in_dota_order(scenes: Sequence[Scene], classes: Sequence[str]) -> tuple[int, ...]:
    """The classes whose corners start at the front, as DOTA's own do.

    A converter orders corners by a rule, so that its first edges face into half of the circle or
    are the long sides.
    """
    if not scenes:
        return ()
    quads = np.concatenate([scene.quads for scene in scenes])
    indices = np.concatenate([scene.classes for scene in scenes])
    aircraft, slender = (set(map(class_key, names)) for names in (_AIRCRAFT, _SLENDER))
    keys = {
        index: key
        for index, key in enumerate(map(class_key, classes))
        if key in aircraft | slender and face_all_ways(quads[indices == index])
    }
    # Where ships start at a long side, aircraft start at a wing.
    telling = quads[np.isin(indices, [index for index, key in keys.items() if key in slender])]
    return tuple(keys) if not len(telling) or _start_at_an_end(telling) else ()


def face_all_ways(quads: np.ndarray) -> bool:
    """Whether there are enough to tell that their first edges were not chosen by a rule."""
    x, y = fronts_of(quads).T
    counts, _ = np.histogram(np.arctan2(y, x), 16, (-np.pi, np.pi))
    fullest = max(int(np.roll(counts, shift)[:9].sum()) for shift in range(16))
    return len(quads) >= _FEWEST and fullest <= _MOST_IN_A_HALF_TURN * len(quads)


def _start_at_an_end(quads: np.ndarray) -> bool:
    length, width = (np.hypot(*fronts_of(np.roll(quads, turn, 1)).T) for turn in (0, 1))
    return bool((length > width).mean() >= _LEAST_END_FIRST)
