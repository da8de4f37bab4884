import pytest
from helpers import sample, small_model

from d2_orient import ConfigError, load_config

TRUNKS = ["densenet121", "hrnet_w18_small", "convnext_atto", "efficientnet_b0", "pvt_v2_b0"]


@pytest.mark.parametrize("name", ["surround_nano", "soba_nano"])
@pytest.mark.parametrize("trunk", TRUNKS)
def test_any_hierarchical_timm_model_trains_and_predicts(name, trunk):
    model = small_model(name, "ORIENT.BACKBONE.NAME", trunk)
    inputs = [sample([[40, 40, 30, 12, 20]], 64, 80) for _ in range(2)]
    loss = sum(model(inputs).values())
    loss.backward()
    assert loss.isfinite()
    assert model.eval()(inputs)[0]["instances"].image_size == (64, 80)


@pytest.mark.parametrize("trunk", ["vit_small_patch16_dinov3", "mixer_s32_224", "no_such_model"])
def test_a_model_that_cannot_work_is_refused(trunk):
    with pytest.raises(ConfigError, match=r"ORIENT\.BACKBONE"):
        small_model("surround_nano", "ORIENT.BACKBONE.NAME", trunk)


def test_a_trunk_brings_its_own_statistics_unless_they_are_set():
    opts = ["ORIENT.BACKBONE.NAME", "tf_efficientnetv2_s.in1k"]
    assert load_config("soba_nano", opts=opts).MODEL.PIXEL_STD == [127.5] * 3
    opts += ["MODEL.PIXEL_STD", [1, 2, 3]]
    assert load_config("soba_nano", opts=opts).MODEL.PIXEL_STD == [1, 2, 3]
