"""Our second look at each box: features sampled along it correct its outline and its score.

A cell of the dense head sees little of the ends of a long object. The samples reach all of it.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from ... import geometry
from ...tiling import Detections
from ..focal import quality_focal_terms
from ..layers import OutputConv, linear
from ..targets import Targets, mean_over_devices
from .heading import HeadingHead

FEATURES = 32  # channels of the map that is sampled

_ALONG, _ACROSS = torch.linspace(-0.6, 0.6, 7), torch.linspace(-0.75, 0.75, 4)  # of a box's sides
_HIDDEN = 128
_USUAL_LOG_SIDE = 3.3
_DELTA_SCALE = 0.2
_PRIOR_LOGIT = -2.0
_NO_OVERLAP = 0.25  # an IoU up to this is taught as a score of 0
_SCORE_WEIGHT, _IOU_WEIGHT = 3.0, 4.0


class BoxRefiner(nn.Module):
    """Two fully connected layers on a grid of samples in each box's own frame."""

    taps: Tensor

    def __init__(self, classes: int, headed: Sequence[int] = ()) -> None:
        """For the classes in `headed`, it also finds the front."""
        super().__init__()
        self.register_buffer("taps", torch.cartesian_prod(_ALONG, _ACROSS), persistent=False)
        self.of_samples = nn.Conv2d(len(self.taps) * FEATURES, _HIDDEN, 1)  # Muon trains kernels
        self.of_sides = nn.Linear(2, _HIDDEN)
        self.norm = nn.LayerNorm(_HIDDEN)
        self.hidden = nn.Conv2d(_HIDDEN, _HIDDEN, 1)
        self.output = OutputConv(_HIDDEN, [_PRIOR_LOGIT] * classes + [0.0] * 5, per_class=1)
        self.headed = tuple(headed)
        flags = [index in headed for index in range(classes)]
        self.heading = HeadingHead(len(self.taps) * FEATURES, flags) if headed else None

    def samples(self, features: Tensor, stride: int, images: Tensor, boxes: Tensor) -> Tensor:
        """``Tensor[N, P, FEATURES]`` for the ``Tensor[N, 5]`` `boxes`.

        `features` are ``Tensor[B, H, W, FEATURES]``, and `images` says where in them each box is.
        """
        with torch.autocast(boxes.device.type, enabled=False):
            points = geometry.out_of_frame(self.taps * boxes[:, None, 2:4], boxes)
            return _sampled(features.float(), images, points / stride - 0.5)

    def forward(self, samples: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """``Tensor[N, classes]`` logits, and better boxes."""
        sides = boxes[:, 2:4]
        with torch.autocast(boxes.device.type, enabled=False):
            of_sides = self.of_sides(sides.clamp(min=1).log() - _USUAL_LOG_SIDE)
        x = self.norm(linear(self.of_samples, samples.flatten(1)).float() + of_sides).relu()
        x = x + linear(self.hidden, x).relu()
        with torch.autocast(boxes.device.type, enabled=False):
            outputs = linear(self.output, x)
            shift, growth, turn = (_DELTA_SCALE * outputs[:, -5:]).split(2, 1)
            centres = geometry.out_of_frame((shift * sides)[:, None], boxes)[:, 0]
        # The more slender a box is, the finer its angle must be.
        angles = boxes[:, 4:] + torch.rad2deg(turn) * (sides[:, 1:] / sides[:, :1]).sqrt()
        return outputs[:, :-5], torch.cat([centres, sides * growth.clamp(-2, 2).exp(), angles], 1)

    def refined(self, features: Tensor, stride: int, image: int, found: Detections) -> Detections:
        """One image's detections, with the geometric mean of their two scores."""
        found = found.to(features.device)
        samples = self.samples(features, stride, torch.full_like(found.classes, image), found.boxes)
        logits, boxes = self(samples, found.boxes)
        scores = logits.gather(1, found.classes[:, None])[:, 0].sigmoid()
        fronts = self.heading.fronts(samples, found.boxes, found.classes) if self.heading else None
        scores = (scores * found.scores).sqrt()
        return Detections(geometry.canonical(boxes), scores, found.classes, fronts)

    def losses(
        self,
        features: Tensor,
        stride: int,
        images: Tensor,
        boxes: Tensor,
        objects: Tensor,
        targets: Targets,
    ) -> dict[str, Tensor]:
        """The first `boxes` were predicted for these `objects`, and the others on background.

        Each class's score learns the refined box's best IoU with an object of that class.
        """
        boxes = boxes.clone()
        boxes[:, 2:4].clamp_(min=2)
        boxes[:, 4] += 180 * torch.randint(2, images.shape, device=boxes.device)  # either end first
        samples = self.samples(features, stride, images, boxes)
        logits, refined = self(samples, boxes)
        logits = targets.taught(logits, images, boxes[:, :2])
        rows, columns, ious = geometry.sparse_iou(refined.detach(), targets.boxes)
        ious = ious.to(logits) * (images[rows] == targets.images[columns])
        places = rows * logits.shape[1] + targets.classes[columns]
        best = logits.new_zeros(logits.numel()).scatter_reduce(0, places, ious, "amax")
        quality = ((best.view_as(logits) - _NO_OVERLAP) / (1 - _NO_OVERLAP)).clamp(min=0)
        outlines = geometry.boxes_to_polygons(refined[: len(objects)])
        misfit = 1 - geometry.polygon_box_iou(outlines, targets.boxes[objects])
        count = mean_over_devices(len(objects), boxes.device).clamp(min=1)
        sums = {
            "loss_refined_score": _SCORE_WEIGHT * quality_focal_terms(logits, quality).sum(),
            "loss_refined_iou": _IOU_WEIGHT * misfit.sum(),
        }
        if self.heading and targets.fronts is not None:
            own, fronts = slice(len(objects)), targets.fronts[objects]
            sums["loss_heading"] = self.heading.loss(samples[own], boxes[own], fronts)
        return {name: total / count for name, total in sums.items()}


def _sampled(features: Tensor, images: Tensor, cells: Tensor) -> Tensor:
    """``Tensor[N, P, channels]``: bilinear samples at ``[N, P, 2]`` places, held to the map.

    On a CPU this is several times as fast as ``grid_sample``, which goes channel by channel.
    """
    _, height, width, channels = features.shape
    x, y = cells.nan_to_num().permute(2, 0, 1)
    x, y = x.clamp(0, width - 1), y.clamp(0, height - 1)
    left, top = x.floor(), y.floor()
    first = (images[:, None] * height + top.long()) * width + left.long()
    x, y = x - left, y - top
    right, down = (x > 0).long(), (y > 0) * width
    indices = torch.stack([first, first + right, first + down, first + down + right], 2)
    weights = torch.stack([(1 - x) * (1 - y), x * (1 - y), (1 - x) * y, x * y], 2)
    if torch.compiler.is_compiling():  # an export would loop over the bags
        corners = functional.embedding(indices, features.reshape(-1, channels))
        return (weights[:, :, None] @ corners)[:, :, 0]
    samples = functional.embedding_bag(
        indices.view(-1, 4),
        features.reshape(-1, channels),
        mode="sum",
        per_sample_weights=weights.view(-1, 4),
    )
    return samples.view(*cells.shape[:2], channels)
