"""Each published method, from random weights on a small trunk, learns a few real images."""

import shutil

import pytest
from helpers import OFFLINE, SMALL_MODELS, write_text

from d2_orient.workflows.train import train

IMAGES = ("000006", "000045", "000244", "000702")


@pytest.mark.parametrize("name", ["surround_R50", "soba_R50", "soba_reppoints_R101"])
def test_overfitting(name, real_data, tmp_path):
    for folder, suffix in ("JPEGImages", "jpg"), ("Annotations", "xml"):
        (tmp_path / "few" / folder).mkdir(parents=True)
        for image in IMAGES:
            shutil.copy(
                real_data / "ssdd" / folder / f"{image}.{suffix}", tmp_path / "few" / folder
            )
    for split in "train", "val":
        write_text(tmp_path / f"few/ImageSets/{split}.txt", "\n".join(IMAGES))
    plain = {"CROP": 160, "FLIP": False, "ROTATE": 0, "JITTER": (1, 1), "ON_OBJECT": 0.75}
    opts = [item for key, value in plain.items() for item in (f"ORIENT.AUGMENT.{key}", value)]
    opts += ["ORIENT.SOLVER.OPTIMIZER", "muon", "ORIENT.SOLVER.DECAY", "cosine"]
    opts += ["SOLVER.BASE_LR", 0.005, "ORIENT.SOLVER.WARMUP", 0.05]
    opts += ["SOLVER.IMS_PER_BATCH", 4, "SOLVER.MAX_ITER", 280, "SEED", 0]
    opts += ["ORIENT.BACKBONE.STRIDES", (8, 16)] if "soba" in name else []
    # GroupNorm takes its statistics from the whole window, so test with windows like the crops.
    opts += ["ORIENT.WINDOW.SIZE", 160, "ORIENT.WINDOW.OVERLAP", 120]
    results = train(
        name, [*OFFLINE, *SMALL_MODELS[name], *opts, "OUTPUT_DIR", tmp_path], data=tmp_path / "few"
    )
    assert results["few_val"]["bbox"]["AP50_voc12"] >= 90


@pytest.mark.parametrize("name", ["soba_nano", "soba_reppoints_nano"])
def test_soba_net_learns_generated_scenes(name, generated, tmp_path):
    opts = [*OFFLINE, "SEED", 0, "SOLVER.MAX_ITER", 250, "ORIENT.AUGMENT.CROP", 128]
    opts += ["SOLVER.IMS_PER_BATCH", 4, "SOLVER.BASE_LR", 0.005, "OUTPUT_DIR", tmp_path]
    assert train(name, opts, data=generated)["gen_val"]["bbox"]["AP50_voc12"] >= 40
