"""Laying the small levels of a pyramid side by side, so that one call of the network sees all."""

from collections.abc import Sequence

import numpy as np

from .detections import Detections
from .windows import Window

_GAP = 16  # px between two images, and the multiple at which each starts
_MULTIPLE = 32  # px; of a sheet's sides, so that a network meets few sizes


def packed(sizes: Sequence[tuple[int, int]]) -> tuple[list[Window], tuple[int, int]]:
    """Where images of these falling (width, height) lie on a sheet, and the sheet's own size.

    The first is on the left, and the others are in a column beside it.
    """
    places = [Window(0, 0, *sizes[0])]
    x, y = _rounded_up(sizes[0][0] + _GAP, _GAP), 0
    for width, height in sizes[1:]:
        places.append(Window(x, y, x + width, y + height))
        y = _rounded_up(y + height + _GAP, _GAP)
    width, height = (_rounded_up(int(side), _MULTIPLE) for side in np.max(places, 0)[2:])
    return places, (width, height)


def unpacked(found: Detections, place: Window) -> Detections:
    """Those of a sheet's detections that are centred on one image, in that image's pixels."""
    centres = found.boxes[:, :2] - found.boxes.new_tensor(place[:2])
    ends = centres.new_tensor(place.size) + _GAP / 2
    own = ((centres >= -_GAP / 2) & (centres < ends)).all(1).nonzero()[:, 0]
    found = found.take(own)
    found.boxes[:, :2] = centres[own]
    return found


def _rounded_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
