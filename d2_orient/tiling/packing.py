"""Laying the small levels of a pyramid side by side, so that one call of the network sees all."""

from collections.abc import Sequence

import torch

from .detections import Detections
from .windows import Window

_GAP = 16  # px between two images, and the multiple at which each starts
_MULTIPLE = 32  # px; of a sheet's sides, so that a network meets few sizes


def packed(sizes: Sequence[tuple[int, int]]) -> tuple[list[Window], tuple[int, int]]:
    """Where images of these falling (width, height) lie on a sheet, and the sheet's own size.

    The first is on the left, and the others are in a column beside it.
    """
    places = [Window(0, 0, *sizes[0])]
    x, y = rounded_up(sizes[0][0] + _GAP, _GAP), 0
    for width, height in sizes[1:]:
        places.append(Window(x, y, x + width, y + height))
        y = rounded_up(y + height + _GAP, _GAP)
    width, height = places[:2][-1].x1, torch.sym_max(places[0].y1, places[-1].y1)
    return places, (rounded_up(width, _MULTIPLE), rounded_up(height, _MULTIPLE))


def unpacked(found: Detections, place: Window) -> Detections:
    """Those of a sheet's detections that are centred on one image, in that image's pixels."""
    x, y, (width, height) = found.boxes[:, 0] - place.x0, found.boxes[:, 1] - place.y0, place.size
    own = (x.minimum(y) >= -_GAP / 2) & ((x - width).maximum(y - height) < _GAP / 2)
    boxes = torch.cat([x[:, None], y[:, None], found.boxes[:, 2:]], 1)
    return found._replace(boxes=boxes).take(own.nonzero()[:, 0])


def rounded_up(value: int, multiple: int) -> int:
    """The next `multiple`, in a form that an export can trace."""
    return (value + multiple - 1) // multiple * multiple
