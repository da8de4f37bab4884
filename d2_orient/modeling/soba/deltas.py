"""A box relative to a prior: shift in the prior's frame, log size ratios, and turn."""

import torch
from torch import Tensor

from ... import geometry

_MAX_LOG_RATIO = 4.135


def encode(boxes: Tensor, priors: Tensor) -> Tensor:
    """``Tensor[..., 5]`` boxes and priors -> deltas."""
    shift = geometry.into_frame(boxes[..., None, :2], priors)[..., 0, :] / priors[..., 2:4]
    turn = (boxes[..., 4:] - priors[..., 4:] + 90) % 180 - 90
    return torch.cat([shift, (boxes[..., 2:4] / priors[..., 2:4]).log(), turn / 180], -1)


def decode(deltas: Tensor, priors: Tensor) -> Tensor:
    """``Tensor[..., 5]`` deltas and priors -> boxes, not in canonical form."""
    centre = geometry.out_of_frame((deltas[..., :2] * priors[..., 2:4])[..., None, :], priors)
    sizes = priors[..., 2:4] * deltas[..., 2:4].clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO).exp()
    return torch.cat([centre[..., 0, :], sizes, priors[..., 4:] + 180 * deltas[..., 4:]], -1)
