"""One partly labelled raster: what is taught, held out and scored."""

import numpy as np
import pytest
import torch
from helpers import QUICK, command
from oracles import corners
from PIL import Image
from tool_samples import write_layer

from d2_orient import Trainer, load_config
from d2_orient.data.catalog import scenes_of
from d2_orient.data.formats import read_dataset
from d2_orient.data.generated import write_geotiff
from d2_orient.evaluation.scoring import Matches, PolygonDetections, score

QUADS = [corners((x, y, 40, 12, 30)) for x in range(60, 1000, 110) for y in range(60, 1000, 110)]
WEST, EAST = np.array([500, 500]), np.array([1600, 500])


def square(x0, y0, x1, y1):
    return np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]])


@pytest.fixture
def port(tmp_path):
    """Labelled in the west. The east is white."""
    pixels = np.zeros((1024, 2048, 3), np.uint8)
    pixels[:, 1100:] = 255
    write_geotiff(tmp_path / "port/port.tif", pixels)
    write_layer(tmp_path / "port/labels.gpkg", QUADS, label=["ship"] * len(QUADS))
    return tmp_path / "port"


def trainer(port, *opts):
    own = ["ORIENT.DATA.PATH", port, "OUTPUT_DIR", port.parent / "run", "ORIENT.AUGMENT.COLOR", 0]
    return Trainer(load_config("surround_nano", opts=[*QUICK, *own, *opts]))


def test_the_area_is_inferred_reported_and_drawn(port, tmp_path):
    (scene,), (problem,) = (dataset := read_dataset(port)).scenes, dataset.problems
    assert (scene.area.holds(WEST), scene.area.holds(EAST), scene.doubtful.holds(EAST)) == (1, 0, 1)
    assert "an aoi file" in problem.kind
    command("check", port, "--preview", tmp_path / "p")
    assert Image.open(tmp_path / "p/train_port.png").getpixel((1600, 500)) == (85, 85, 85)
    port.rename(tmp_path / "val")
    assert read_dataset(tmp_path).splits["val"][0].area is None


@pytest.mark.parametrize(("aoi", "ceiling"), [(None, 0.2), (1090, 0), (2048, 1)])
def test_ground_without_labels_is_background_only_within_an_aoi(port, aoi, ceiling):
    if aoi:
        write_layer(port / "aoi.geojson", [square(0, 0, aoi, 1024)], "EPSG:4326")
    opts = "ORIENT.AUGMENT.ON_OBJECT", 0, "ORIENT.DATA.HOLD_OUT", 0, "ORIENT.AUGMENT.CROP", 256
    loader, seen = trainer(port, *opts).data_loader, []
    for window in (window for step in range(20) for window in loader.batch(step)):
        white = window["image"][0].unflatten(0, (32, 8)).unflatten(2, (32, 8)).amin((1, 3)) == 255
        seen += window.get("ceilings", torch.ones(32, 32, 1))[white].flatten().tolist()
    assert len(seen) > 50
    assert seen == pytest.approx([ceiling] * len(seen))


def test_an_aoi_limits_scoring(port):
    write_layer(port / "aoi.gpkg", [square(0, 0, 560, 1024)])
    (scene,) = read_dataset(port).scenes
    quads = np.array([corners((*EAST, 40, 12, 0)), *QUADS[:45]])
    found = PolygonDetections(quads, np.linspace(1, 0.5, 46), np.zeros(46, int))
    scores = score(Matches([scene], {str(scene.image): found}, ["ship"]))
    assert (scores["objects"], scores["AP50_voc12"]) == (45, pytest.approx(100))


def test_blocks_of_ground_are_held_out_with_no_object_on_both_sides(port):
    data = trainer(port).data
    (kept,), (held,) = data.train, scenes_of(*data.validation)
    assert ((kept.difficult == 0) != (held.difficult == 0)).all()
    assert 0.15 < (held.difficult == 0).mean() < 0.35
    centres = held.quads[held.difficult == 0].mean(1)
    assert not (kept.area.holds(centres) | kept.doubtful.holds(centres)).any()
    assert not data.leaks


def test_a_polygon_that_overhangs_does_not_label_the_next_raster(port):
    grid = (0.5, 0, 500_000, 0, -0.5, 6_000_000 - 512)
    write_geotiff(port / "south.tif", np.zeros((500, 500, 3), np.uint8), grid)
    write_layer(port / "more.gpkg", [square(90, 1000, 110, 1026)], label=["ship"])
    assert [scene.name for scene in read_dataset(port).scenes] == ["port"]


@pytest.mark.parametrize("name", ["zones", "berths"])
def test_zones_are_no_objects(port, name):
    berths = [square(0, 170 * i, 900, 170 * i + 160) for i in range(6)]
    write_layer(port / f"{name}.gpkg", berths, name=[f"Berth {i + 1}" for i in range(6)])
    dataset = read_dataset(port)
    assert (dataset.classes, len(dataset.scenes[0].quads)) == (("ship",), len(QUADS))
    assert any("zones" in problem.kind for problem in dataset.problems)


def test_a_rasters_own_file_adds_to_a_shared_one(port):
    write_layer(port / "port.gpkg", [QUADS[0], QUADS[0] + 50], label=["ship", "buoy"])
    dataset = read_dataset(port)
    assert (dataset.classes, len(dataset.scenes[0].quads)) == (("buoy", "ship"), len(QUADS) + 1)
