import copy

import pytest
import torch
from torch import nn

from d2_orient.modeling.depthwise import FastDepthwiseGradients


def gradients(layer, x):
    x = x.clone().requires_grad_()
    output = layer(x)
    (output * torch.linspace(-1, 2, output.numel()).sin().view(output.shape)).sum().backward()
    return output, [x.grad, *(parameter.grad for parameter in layer.parameters())]


@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize("size", [(13, 18), (6, 6), (3, 2), (1, 1)])
@pytest.mark.parametrize(
    ("kernel", "stride", "padding"), [(5, 2, 2), (3, 2, 1), (7, 1, 3), ((1, 9), 1, (0, 4))]
)
def test_the_gradients_are_pytorchs_own(kernel, stride, padding, size, bf16):
    layer = nn.Conv2d(32, 32, kernel, stride, padding, groups=32, bias=kernel == 7)
    x = torch.randn(3, 32, *size).contiguous(memory_format=torch.channels_last)
    _, expected = gradients(copy.deepcopy(layer).double(), x.double())
    with torch.autocast("cpu", enabled=bf16), FastDepthwiseGradients():
        output, found = gradients(layer, x)
    assert "Depthwise" in output.grad_fn.name()
    for ours, exact in zip(found, expected, strict=True):
        assert (ours - exact).norm() < (0.02 if bf16 else 1e-5) * exact.norm()
