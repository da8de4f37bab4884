"""Which side of a box is the object's front."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ... import geometry
from ..layers import linear

_HIDDEN = 64
_WEIGHT = 0.5


class HeadingHead(nn.Module):
    """Scores the four sides of a box from the refiner's samples, whichever end they start at.

    Bow and stern show in where the samples lie along a large object. A small one has few cells, so
    its features are also read as a direction in the image.
    """

    classes: Tensor

    def __init__(self, inputs: int, classes: list[bool]) -> None:
        """`classes` says of each class whether it has a heading."""
        super().__init__()
        self.register_buffer("classes", torch.tensor(classes), persistent=False)
        self.of_samples = nn.Conv2d(inputs, _HIDDEN, 1)  # Muon trains kernels
        self.norm = nn.LayerNorm(_HIDDEN)
        self.output = nn.Linear(_HIDDEN, 4)

    def forward(self, samples: Tensor, boxes: Tensor) -> Tensor:
        """``Tensor[N, 4]`` logits for the `geometry.side_directions` of the `boxes`.

        `samples` are ``Tensor[N, P, channels]``. Reversed, they are those of the box turned round.
        """
        both = torch.stack([samples, samples.flip(1)], 1).flatten(2)
        hidden = linear(self.of_samples, both)
        with torch.autocast(boxes.device.type, enabled=False):
            in_frame, in_image = self.output(self.norm(hidden.float()).relu()).split(2, 2)
            along = (geometry.side_directions(boxes) * in_image.sum(1, keepdim=True)).sum(2)
        return in_frame.flatten(1) + along

    def fronts(self, samples: Tensor, boxes: Tensor, classes: Tensor) -> Tensor:
        """``Tensor[N, 2]`` directions, as long as they are sure, and 0 for the other classes."""
        chances = self(samples, boxes).softmax(1) * self.classes[classes, None]
        return (chances[..., None] * geometry.side_directions(boxes)).sum(1)

    def loss(self, samples: Tensor, boxes: Tensor, fronts: Tensor) -> Tensor:
        """The sum over the boxes whose object has a front. One between two sides teaches both."""
        agreement = (geometry.side_directions(boxes) * fronts[:, None]).sum(2)
        shares = functional.normalize(agreement.clamp(min=0) ** 4, 1, 1)
        return -_WEIGHT * (shares * self(samples, boxes).log_softmax(1)).sum()
