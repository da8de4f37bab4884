"""A box relative to a prior: shift in the prior's frame, log size ratios, and turn."""

import torch
from torch import Tensor

from ... import geometry

_MAX_LOG_RATIO = 4.135


def encode(boxes: Tensor, priors: Tensor) -> Tensor:
    """``Tensor[..., 5]`` boxes and priors -> deltas, for the spelling that is nearest in angle.

    So the turn is at most 45 degrees, and does not jump where a box passes an axis of its prior.
    """
    shift = geometry.into_frame(boxes[..., None, :2], priors)[..., 0, :] / priors[..., 2:4]
    turn = boxes[..., 4:] - priors[..., 4:]
    quarters = (turn / 90).round()
    sides = torch.where(quarters % 2 == 0, boxes[..., 2:4], boxes[..., 2:4].flip(-1))
    return torch.cat([shift, (sides / priors[..., 2:4]).log(), (turn - 90 * quarters) / 180], -1)


def decode(deltas: Tensor, priors: Tensor) -> Tensor:
    """``Tensor[..., 5]`` deltas and priors -> boxes, not in canonical form."""
    centre = geometry.out_of_frame((deltas[..., :2] * priors[..., 2:4])[..., None, :], priors)
    sizes = priors[..., 2:4] * deltas[..., 2:4].clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO).exp()
    return torch.cat([centre[..., 0, :], sizes, priors[..., 4:] + 180 * deltas[..., 4:]], -1)
