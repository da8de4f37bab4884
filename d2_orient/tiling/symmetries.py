"""The flips and quarter turns of a window."""

from typing import NamedTuple

import numpy as np

from .. import geometry
from .detections import Detections


class Symmetry(NamedTuple):
    """A mirror image or not, then quarter turns counter-clockwise."""

    mirrored: bool = False
    turns: int = 0

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        """The ``[H, W, bands]`` window as this view sees it."""
        if not any(self):
            return pixels
        return np.rot90(pixels[:, ::-1] if self.mirrored else pixels, self.turns).copy()

    def undo(self, found: Detections, height: int, width: int) -> Detections:
        """Move this view's detections back into a window of this size."""
        if not any(self):
            return found
        boxes = found.boxes.clone()
        x, y, angle = found.boxes[:, 0], found.boxes[:, 1], found.boxes[:, 4]
        for turn in reversed(range(self.turns)):
            x, y, angle = (height if turn % 2 else width) - y, x, angle - 90
        if self.mirrored:
            x, angle = width - x, -angle
        boxes[:, 0], boxes[:, 1], boxes[:, 4] = x, y, angle
        fronts = found.fronts
        if fronts is not None:
            back = np.linalg.matrix_power([[0, 1], [-1, 0]], self.turns)
            fronts = fronts @ fronts.new_tensor(back * (-1 if self.mirrored else 1, 1))
        return found._replace(boxes=geometry.canonical(boxes), fronts=fronts)
