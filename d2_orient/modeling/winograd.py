"""3x3 convolution by Winograd's F(4x4, 3x3), with a quarter of the multiplications.

PyTorch's CPU kernels convolve directly. From 256 channels on, this is about twice as fast.
"""

import math

import torch
from detectron2.layers import Conv2d
from torch import Tensor, nn
from torch.nn import functional

_INPUT = torch.tensor(
    [
        [4.0, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_KERNEL = (
    torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
)
_OUTPUT = torch.tensor(
    [[1.0, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)

_FEWEST_CHANNELS = 128  # below this the transforms cost more than they save
_FEWEST_TILES = 16  # and below this, reading the larger kernels does
_TILES_AT_ONCE = 128  # so that the intermediates stay in the cache


def _product(a: Tensor, b: Tensor, scratch: Tensor) -> Tensor:
    """``a @ b`` written into `scratch`. Fresh memory for each band costs as much as the sums."""
    shape = *b.shape[:-2], a.shape[-2], b.shape[-1]
    return torch.matmul(a, b, out=scratch[: math.prod(shape)].view(shape))


def _both_axes(matrix: Tensor, tiles: Tensor, between: Tensor, scratch: Tensor) -> Tensor:
    """Apply `matrix` along each of the two leading axes of square tiles."""
    outputs, side = matrix.shape
    half = _product(matrix, tiles.view(side, -1), between)
    return _product(matrix, half.view(outputs, side, -1), scratch)


class WinogradConv:
    """Replaces the ``forward`` of a convolution that `suits` it, in float32 on the CPU."""

    def __init__(self, conv: nn.Conv2d) -> None:
        self.conv = conv
        kernels = torch.einsum("ai,ocij,bj->abco", _KERNEL, conv.weight.detach(), _KERNEL)
        self.kernels = kernels.flatten(0, 1).contiguous()

    @staticmethod
    def suits(layer: nn.Conv2d) -> bool:
        """Whether `layer` is a wide, plain, same-size 3x3 convolution."""
        bare = type(layer) is Conv2d and layer.norm is None and layer.activation is None
        if not (bare or type(layer) is nn.Conv2d):
            return False
        form = layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.padding_mode
        wide = layer.groups == 1 and min(layer.weight.shape[:2]) >= _FEWEST_CHANNELS
        return wide and form == ((3, 3), (1, 1), (1, 1), (1, 1), "zeros")

    def __call__(self, feature: Tensor) -> Tensor:
        """What the convolution gives, to about 1e-5 of its range."""
        batch, inputs, height, width = feature.shape
        rows, columns, outputs = -(-height // 4), -(-width // 4), self.conv.out_channels
        if rows * columns < _FEWEST_TILES:
            return nn.Conv2d.forward(self.conv, feature)
        padding = (0, 0, 1, 1 + -width % 4, 1, 1 + -height % 4)
        padded = functional.pad(feature.permute(0, 2, 3, 1), padding)
        tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4).permute(0, 4, 5, 1, 2, 3)
        result = feature.new_empty(batch, rows, 4, columns, 4, outputs)
        step = min(rows, max(1, _TILES_AT_ONCE // columns))
        first, second = feature.new_empty(2, 36 * step * columns * max(inputs, outputs))
        for source, target in zip(tiles, result, strict=True):
            for band, into in zip(source.split(step, 2), target.split(step), strict=True):
                gathered = first[: band.numel()].view(band.shape).copy_(band)
                spectra = _both_axes(_INPUT, gathered, second, first).view(36, -1, inputs)
                products = _product(spectra, self.kernels, second)
                if self.conv.bias is not None:
                    products[7] += self.conv.bias  # the one product that every output takes whole
                cells = _both_axes(_OUTPUT, products, first, second)
                into.copy_(cells.view(4, 4, -1, columns, outputs).permute(2, 0, 3, 1, 4))
        cropped = result.view(batch, 4 * rows, 4 * columns, outputs)[:, :height, :width]
        return cropped.contiguous().permute(0, 3, 1, 2)
