"""Boxes with their scores and classes."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from .. import geometry


class Detections(NamedTuple):
    """``Tensor[N, 5]`` boxes with their scores and class indices."""

    boxes: Tensor
    scores: Tensor
    classes: Tensor
    fronts: Tensor | None = None  # [N, 2] the (x, y) that each faces along, or 0 for no heading

    @classmethod
    def of(cls, parts: Iterable["Detections"]) -> "Detections":
        """All `parts` in turn, on the CPU. There may be none."""
        nothing = cls(torch.zeros(0, 5), torch.zeros(0), torch.zeros(0, dtype=torch.int64))
        *columns, fronts = zip(nothing, *parts, strict=True)
        known = [part for part in fronts if part is not None]
        boxes, scores, classes = map(torch.cat, columns)
        return cls(boxes, scores, classes, torch.cat(known) if known else None)

    def take(self, index: Tensor | slice) -> "Detections":
        """The rows at `index`."""
        return self._each(lambda column: column[index])

    def to(self, device: torch.device | str) -> "Detections":
        """The same on another device."""
        return self._each(lambda column: column.to(device))

    def _each(self, change: Callable[[Tensor], Tensor]) -> "Detections":
        return Detections(*(change(column) for column in self if column is not None))

    def scaled(self, factor: float | Tensor) -> "Detections":
        """The same objects in an image resized by `factor`."""
        return self._replace(boxes=torch.cat([self.boxes[:, :4] * factor, self.boxes[:, 4:]], 1))

    def best_first(self) -> "Detections":
        """By falling score."""
        return self.take(geometry.ranking(self.scores))
