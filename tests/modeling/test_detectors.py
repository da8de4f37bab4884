"""What every detector must do, on small trunks."""

import pytest
import timm
import torch
import torch.distributed as dist
from helpers import SMALL_MODELS, crowd, sample, small_model
from torch.nn.parallel import DistributedDataParallel

import d2_orient
from d2_orient.modeling.trunk import TimmTrunk
from d2_orient.modeling.vit import WindowedViT

BATCHES = {
    "no objects": lambda: [sample([]), sample([], 64, 80)],
    "1 px objects": lambda: [sample([(20, 20, 1, 1, 0), (95.9, 0, 1, 1, 45)]), sample([])],
    "degenerate": lambda: [sample([(9, 9, 0, 0, 0), (-50, 400, 9, 3, 0), (40, 40, 900, 2, 3)])] * 2,
    "crowd": lambda: [sample(crowd(2000, 96))] * 2,
}


def assert_finite_step(model, batch):
    losses = model(batch)
    sum(losses.values()).backward()
    assert all(loss.isfinite() and loss.dtype == torch.float32 for loss in losses.values())
    for name, parameter in model.named_parameters():
        assert parameter.grad is not None, name
        assert parameter.grad.isfinite().all(), name


@pytest.mark.parametrize("batch", BATCHES)
@pytest.mark.parametrize("name", SMALL_MODELS)
def test_hard_batches_give_finite_losses_and_gradients(name, batch, device):
    assert_finite_step(small_model(name, device=device), BATCHES[batch]())


@pytest.mark.parametrize("batch", BATCHES)
@pytest.mark.parametrize("name", ["soba_R50", "soba_reppoints_R101"])
def test_hard_batches_with_fixed_thresholds(name, batch, device):
    assert_finite_step(
        small_model(name, "ORIENT.MATCHER.NAME", "MaxIoUMatcher", device=device), BATCHES[batch]()
    )


@pytest.mark.parametrize("matcher", ["SCLAMatcher", "MaxIoUMatcher"])
def test_coinciding_points(matcher, device):
    model = small_model("soba_reppoints_R101", "ORIENT.MATCHER.NAME", matcher, device=device)
    for layer in model.head.offsets[-1], model.head.residuals:
        torch.nn.init.zeros_(layer.weight)
        torch.nn.init.zeros_(layer.bias)
    assert_finite_step(model, [sample([(44, 44, 30, 10, 20), (12, 12, 1, 1, 0)])] * 2)


@pytest.mark.parametrize("name", SMALL_MODELS)
def test_bf16_trains_and_predicts(name, device):
    model = small_model(
        name, "ORIENT.PRECISION", "bf16", "ORIENT.TEST.SCORE_THRESHOLD", 0, device=device
    )
    assert_finite_step(model, [sample([(20, 20, 30, 10, 20)], 96, 96)] * 2)
    boxes = model.eval()([sample([], 40, 30)])[0]["instances"].pred_boxes.tensor
    assert (boxes.dtype, boxes.device.type) == (torch.float32, device)
    assert len(boxes)
    assert boxes.isfinite().all()


def test_a_level_of_one_column_gets_the_right_gradients():
    gradients, batch = [], [sample([(20, 20, 30, 10, 20)], 128, 64)] * 2
    for precision in "float32", "bf16":
        torch.manual_seed(0)
        model = small_model("soba_R50", "ORIENT.PRECISION", precision)
        sum(model(batch).values()).backward()
        gradients.append(model.backbone.pyramid.top_block.p7.weight.grad)
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("name", SMALL_MODELS)
def test_an_empty_batch_under_ddp(name):
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        model = DistributedDataParallel(small_model(name))
        for _ in range(2):  # the second step finds parameters left without a gradient
            assert_finite_step(model, BATCHES["no objects"]())
    finally:
        dist.destroy_process_group()


def test_a_part_of_the_other_family_is_refused():
    with pytest.raises(d2_orient.ConfigError, match="a part of SOBANet"):
        small_model("surround_nano", "ORIENT.LOSS.NAME", "GDELoss")
    with pytest.raises(d2_orient.ConfigError, match=r"not registered.*SCLAMatcher"):
        small_model("soba_nano", "ORIENT.MATCHER.NAME", "SCLA")


def test_freezing():
    trunk = TimmTrunk(timm.create_model("resnet18"), (8, 16), freeze_at=2, frozen_norm=True).train()
    learned = [
        name for name, parameter in trunk.model.named_parameters() if parameter.requires_grad
    ]
    assert {name.split(".")[0] for name in learned} == {"layer2", "layer3"}
    assert not any("bn" in name for name in learned)
    before = {name: tensor.clone() for name, tensor in trunk.state_dict().items()}
    trunk(torch.randn(2, 3, 32, 32))
    torch.testing.assert_close(trunk.state_dict(), before)


def test_one_window_of_the_vit_is_timms_own_network():
    vit = timm.create_model(
        "vit_tiny_patch16_224", depth=3, class_token=False, global_pool="avg"
    ).eval()
    image = torch.randn(1, 3, 224, 224)
    (expected,) = vit.forward_intermediates(image, 1, intermediates_only=True)
    torch.testing.assert_close(WindowedViT(vit)(image), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("depth", "reaches"), [(2, False), (3, True)])
def test_only_every_third_block_looks_across_windows(depth, reaches):
    vit = WindowedViT(timm.create_model("vit_tiny_patch16_224", depth=depth)).eval()
    image = torch.randn(1, 3, 32, 320, requires_grad=True)
    vit(image)[0, 0, 0, 0].backward()
    assert image.grad[..., :224].any()
    assert image.grad[..., 224:].any() == reaches
