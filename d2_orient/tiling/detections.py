"""Boxes with their scores and classes."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor


class Detections(NamedTuple):
    """``Tensor[N, 5]`` boxes with their scores and class indices."""

    boxes: Tensor
    scores: Tensor
    classes: Tensor

    @classmethod
    def of(cls, parts: Iterable["Detections"]) -> "Detections":
        """All `parts` in turn, on the CPU. There may be none."""
        nothing = cls(torch.zeros(0, 5), torch.zeros(0), torch.zeros(0, dtype=torch.int64))
        return cls(*map(torch.cat, zip(nothing, *parts, strict=True)))

    def take(self, index: Tensor | slice) -> "Detections":
        """The rows at `index`."""
        return Detections(*(column[index] for column in self))

    def to(self, device: torch.device | str) -> "Detections":
        """The same on another device."""
        return Detections(*(column.to(device) for column in self))

    def scaled(self, factor: float) -> "Detections":
        """The same objects in an image resized by `factor`."""
        return self._replace(boxes=self.boxes * self.boxes.new_tensor([factor] * 4 + [1]))

    def best_first(self) -> "Detections":
        """By falling score."""
        return self.take(self.scores.argsort(descending=True, stable=True))
