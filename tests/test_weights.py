"""The shipped weights, on real images that they were not trained on."""

import json
from pathlib import Path

import numpy as np
from helpers import command
from PIL import Image

import d2_orient
from d2_orient.data.generated import write_geotiff

WEIGHTS = Path(__file__).parents[1] / "weights/aerial.pth"


def test_the_card_names_the_classes():
    predictor, card = d2_orient.Predictor(WEIGHTS), WEIGHTS.with_name("README.md").read_text()
    assert WEIGHTS.stat().st_size < 5e6
    assert [name for name in predictor.class_names if f"| {name} |" not in card] == []
    assert predictor.cfg.ORIENT.HEADING_CLASSES == (
        "plane",
        "small-vehicle",
        "large-vehicle",
        "ship",
    )


def test_planes_reach_the_map_from_pixels_finer_than_the_models(real_data, tmp_path):
    scenes = d2_orient.data.formats.read_dataset(real_data / "ucas-aod").scenes
    (airport,) = (scene for scene in scenes if len(scene.quads) == 31)
    pixels = np.asarray(Image.open(airport.image).convert("RGB")).repeat(3, 0).repeat(3, 1)
    write_geotiff(tmp_path / "a.tif", pixels, (0.05, 0, 500_000, 0, -0.05, 6_000_000))
    command("predict", WEIGHTS, tmp_path / "a.tif", "--output", tmp_path / "a.geojson")
    found = [f["properties"] for f in json.loads((tmp_path / "a.geojson").read_text())["features"]]
    headings = [row["heading"] for row in found if row["class"] == "plane"]
    assert 24 <= len(headings) <= 33  # of 31
    assert all(0 <= heading < 360 for heading in headings)
