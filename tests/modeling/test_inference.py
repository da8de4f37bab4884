import pytest
import torch
from helpers import SMALL_MODELS, sample, small_model
from torch import nn
from torch.utils._pytree import tree_leaves

from d2_orient.modeling.fusing import fused
from d2_orient.system import hardware

RESNET = ["ORIENT.BACKBONE.NAME", "resnet18", "MODEL.FPN.OUT_CHANNELS", 128]


def run_fused(model, images):
    with model.runner.prepared(model), hardware.autocast(model.device, model.precision):
        return model.runner.network(images)


@pytest.mark.parametrize(
    ("name", "opts"), [*((name, []) for name in SMALL_MODELS), ("soba_R50", RESNET)]
)
@torch.no_grad()
def test_the_copy_computes_what_the_network_does(name, opts):
    model = small_model(name, *opts, "ORIENT.PRECISION", "float32")
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.weight.uniform_(0.5, 1)
            layer.bias.normal_(std=0.1)
            layer.momentum = 1
    images = torch.randn(2, 3, 160, 128)
    model.network(images)  # gives the norms their statistics
    expected, found = model.eval().network(images), run_fused(model, images)
    for a, b in zip(tree_leaves(found), tree_leaves(expected), strict=True):
        if isinstance(a, torch.Tensor):
            torch.testing.assert_close(a, b, atol=1e-3, rtol=1e-4)
    layers = list(model.runner.network.modules())
    assert sum(isinstance(layer, nn.BatchNorm2d) for layer in layers) <= 4  # those inside an FPN


@pytest.mark.parametrize("name", SMALL_MODELS)
@torch.no_grad()
def test_the_copy_in_bf16_is_close_to_the_network_and_leaves_it_in_float32(name):
    model, images = small_model(name, "ORIENT.PRECISION", "bf16").eval(), torch.randn(1, 3, 96, 96)
    expected, found = model.network(images), run_fused(model, images)
    for a, b in zip(tree_leaves(found), tree_leaves(expected), strict=True):
        if isinstance(a, torch.Tensor):
            assert a.dtype == b.dtype
            assert torch.dist(a, b) <= 0.03 * b.float().norm()
    assert {parameter.dtype for parameter in model.parameters()} == {torch.float32}


@torch.no_grad()
def test_a_convolution_with_two_users_is_not_folded():
    class Fork(nn.Sequential):
        def forward(self, x):
            x = self[0](x)
            return x + self[1](x)

    network, probe = Fork(nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3)).eval(), torch.randn(1, 3, 8, 8)
    network[1].weight.fill_(3)
    assert torch.equal(fused(network, probe, torch.float32)(probe), network(probe))


@torch.no_grad()
def test_predictions_follow_edited_weights():
    model, inputs = small_model("surround_nano"), [sample([])]
    model(inputs * 2)
    assert len(model.eval()(inputs)[0]["instances"]) == 0
    model.head.output.bias[0] = 9
    assert len(model(inputs)[0]["instances"]) > 0
    model.head.output.bias.data.fill_(-9)
    assert len(model(inputs)[0]["instances"]) == 0


def test_a_forward_hook_sees_only_real_windows_while_it_is_registered():
    model, inputs, seen = small_model("surround_nano"), [sample([], 96, 128)], []
    model(inputs * 2)
    model.eval()(inputs)
    hook = model.backbone.register_forward_hook(
        lambda layer, x, _: seen.append((layer, x[0].shape))
    )
    model(inputs)
    hook.remove()
    model(inputs)
    assert seen == [(model.backbone, (1, 3, 96, 128))]


@pytest.mark.parametrize("bf16", [False, True])
def test_relus_are_folded_but_not_over_a_shortcut(bf16):
    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = torch.nn.Conv2d(3, 3, 1), torch.nn.Conv2d(3, 3, 1)
            self.inner, self.outer = torch.nn.ReLU(inplace=True), torch.nn.ReLU(inplace=True)

        def forward(self, x):
            return self.outer(self.second(self.inner(self.first(x))).add_(x))

    block, images = Block().requires_grad_(False), torch.randn(1, 3, 9, 9)
    with torch.inference_mode():
        folded = fused(block, images.clone(), torch.bfloat16 if bf16 else torch.float32)
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        torch.testing.assert_close(folded(images), block(images))
    assert "forward" not in vars(folded.second)
    if torch.cpu._is_avx512_bf16_supported() if bf16 else torch.cpu._is_avx2_supported():
        assert folded.first(images).min() == 0 > block.first(images).min()
