import dataclasses

import pytest
import torch

from d2_orient.data.rasters import Bands, View, open_raster
from d2_orient.deploy import load_model
from d2_orient.engine.detecting import detect_scenes
from d2_orient.errors import ImageError
from d2_orient.modeling import OrientedDetector


class Damaged(View):
    def __getitem__(self, index):
        raise ImageError("damaged")


@pytest.mark.parametrize("batch_pixels", [0, 3 * 256**2, 10**7])
def test_batching_scenes_changes_nothing_and_loses_only_a_damaged_one(
    trained, generated, monkeypatch, device, batch_pixels
):
    opts = "MODEL.DEVICE", device, "ORIENT.PRECISION", "float32"
    model = load_model(trained / "model_final.pth", opts).detector
    views = [Bands().view(open_raster(p)) for p in sorted(generated.glob("val/images/*"))]
    alone = [model([{"image": view}])[0]["instances"] for view in views]
    monkeypatch.setattr(OrientedDetector, "batch_pixels", batch_pixels)
    damaged = Damaged(*(getattr(views[0], field.name) for field in dataclasses.fields(View)))
    results = list(detect_scenes(model, [views[0], "done", *views[1:], damaged]))
    assert (results.pop(1), str(results.pop())) == ("done", "damaged")
    for a, b in zip(alone, results, strict=True):
        assert len(a) > 0
        torch.testing.assert_close(
            a.pred_boxes.tensor[:2], b.pred_boxes.tensor[:2], atol=0.1, rtol=0
        )
