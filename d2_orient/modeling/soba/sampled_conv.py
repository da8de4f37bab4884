"""A convolution whose taps lie at any points, in place of compiled deformable operators."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..layers import linear

_GROUP = 32  # channels; a CPU samples groups in parallel, and each stays in its cache


class SampledConv(nn.Module):
    """Samples a map bilinearly at `taps` points for each cell, and mixes them with a 1x1 kernel."""

    def __init__(self, inputs: int, outputs: int, taps: int) -> None:
        super().__init__()
        self.mix = nn.Conv2d(taps * inputs, outputs, 1)  # input channel: channel * taps + tap

    def forward(self, feature: Tensor, points: Tensor) -> Tensor:
        """``[B, inputs, H, W]`` and ``[B, H * W, taps, 2]`` -> ``[B, outputs, H, W]``.

        Points are (x, y) in cells, with the first cell's centre at 0.5. Beyond the map is zero.
        """
        batch, channels, height, width = feature.shape
        groups = 1 if channels % _GROUP else channels // _GROUP
        x, y = points.transpose(1, 2).unbind(-1)
        grid = torch.stack([2 * x / width - 1, 2 * y / height - 1], -1).repeat_interleave(groups, 0)
        planes = feature.to(grid.dtype).contiguous().view(batch * groups, -1, height, width)
        taps = functional.grid_sample(planes, grid, align_corners=False).view(
            batch, -1, height * width
        )
        mixed = linear(self.mix, taps.mT)
        return mixed.view(batch, height, width, -1).permute(0, 3, 1, 2)
