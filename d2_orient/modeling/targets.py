"""A batch's labels, and the steps that every matcher takes over them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from detectron2.utils import comm
from torch import Tensor

from .. import geometry
from ..data.mapper import CEILING_STRIDE


class Targets(NamedTuple):
    """All objects of a batch, in one list."""

    boxes: Tensor  # [N, 5], canonical
    classes: Tensor  # [N]
    images: Tensor  # [N] position in the batch
    ignore: Tensor  # [B, height, width] pixels that are padding or an ignored object
    # [B, rows, columns, C] logits above which nothing is taught, in cells of CEILING_STRIDE
    ceilings: Tensor | None = None
    fronts: Tensor | None = None  # [N, 2] the unit vector that each faces along, or 0

    def taught(self, logits: Tensor, images: Tensor, points: Tensor) -> Tensor:
        """``Tensor[..., C * k]`` logits, less the gradient of those that the labels do not cover.

        They are at these ``[..., 2]`` `points`, in px, of these `images`. Both broadcast.
        """
        if self.ceilings is None:
            return logits
        _, rows, columns, classes = self.ceilings.shape
        x, y = (points.nan_to_num() / CEILING_STRIDE).long().unbind(-1)
        ceilings = self.ceilings[images, y.clamp(0, rows - 1), x.clamp(0, columns - 1)]
        ceilings = ceilings.repeat_interleave(logits.shape[-1] // classes, -1)
        return torch.where(logits > ceilings, logits.detach(), logits)

    def counted(self, stride: int, height: int, width: int) -> Tensor:
        """``Tensor[B, H, W]``: which cells of a map may be taught as background."""
        device, (rows, columns) = self.ignore.device, self.ignore.shape[1:]
        y = (torch.arange(height, device=device) * stride + stride // 2).clamp(max=rows - 1)
        x = (torch.arange(width, device=device) * stride + stride // 2).clamp(max=columns - 1)
        return ~self.ignore[:, y[:, None], x]


def score_ceilings(samples: Sequence[dict[str, Any]], images: Tensor) -> Tensor | None:
    """`Targets.ceilings` for the samples that make up a batch of `images`."""
    masks = {i: sample["ceilings"] for i, sample in enumerate(samples) if "ceilings" in sample}
    if not masks:
        return None
    size = (-(-side // CEILING_STRIDE) for side in images.shape[2:])
    batch = torch.ones(
        len(images), *size, next(iter(masks.values())).shape[2], device=images.device
    )
    for slot, mask in masks.items():
        batch[slot, : mask.shape[0], : mask.shape[1]].copy_(mask, non_blocking=True)
    return batch.logit_()


def cells_around(centres: Tensor, radii: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    """The map's cells within a square of each of the ``[N, 2]`` cells, as (owner, (x, y)).

    Memory follows the number of cells returned, never objects times cells of the map.
    """
    start = (centres - radii[:, None]).clamp(min=0)
    end = torch.minimum(centres + radii[:, None] + 1, geometry.constant((width, height), centres))
    sides = (end - start).clamp(min=0)
    counts = sides.prod(1)
    owner = torch.repeat_interleave(counts)
    step = torch.arange(len(owner), device=owner.device) - (counts.cumsum(0) - counts)[owner]
    columns = sides[owner, 0]
    return owner, start[owner] + torch.stack([step % columns, step // columns], 1)


def winners(places: Tensor, *merits: Tensor) -> Tensor:
    """Of the claims on each place, the index of the best. Later merits break ties."""
    order = torch.arange(len(places), device=places.device)
    for key in (*reversed(merits), places):
        order = order[key[order].argsort(descending=True, stable=True)]
    first = torch.ones_like(order, dtype=torch.bool)
    first[1:] = places[order[1:]] != places[order[:-1]]
    return order[first]


def mean_over_devices(count: Tensor | int, device: torch.device) -> Tensor:
    """Averages a loss normaliser, so that several devices give the gradient of one."""
    devices = comm.get_world_size()
    mean = torch.ones((), device=device) * count / devices
    if devices > 1:
        dist.all_reduce(mean)
    return mean
