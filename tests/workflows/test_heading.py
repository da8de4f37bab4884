"""Headings, from the labels through training to the map."""

import csv
import itertools
import json

import numpy as np
import pyogrio.raw
import pytest
import torch
from helpers import OFFLINE, command, write_image, write_text

import d2_orient
from d2_orient import geometry
from d2_orient.data.formats import read_dataset
from d2_orient.data.fronts import classes_in_dota_order, fronts_of
from d2_orient.data.generated import generate_scene, write_dataset, write_geotiff
from d2_orient.data.selection import ClassMatch, ClassSelection
from d2_orient.evaluation.scoring import PolygonDetections
from d2_orient.outputs import Prediction, writer_for
from d2_orient.tiling import Detections
from d2_orient.tiling.merging import fuse
from d2_orient.tiling.symmetries import Symmetry
from d2_orient.workflows.train import train

SHIP = (
    "<HRSC_Image><HRSC_Objects><HRSC_Object><mbox_cx>60</mbox_cx><mbox_cy>50</mbox_cy>"
    "<mbox_w>40</mbox_w><mbox_h>10</mbox_h><mbox_ang>0</mbox_ang>{}</HRSC_Object></HRSC_Objects>"
    "</HRSC_Image>"
)


@pytest.fixture(scope="module")
def bows_first(tmp_path_factory):
    """Generated scenes, whose labels start at a side, relabelled as DOTA's are."""
    write_dataset(root := tmp_path_factory.mktemp("headed") / "headed", {"train": 16, "val": 14})
    for file in root.glob("*/labelTxt/*.txt"):
        rows = [line.split() for line in file.read_text().splitlines()]
        file.write_text("".join(" ".join([*r[2:8], *r[:2], *r[8:]]) + "\n" for r in rows))
    return root


@pytest.fixture(scope="module")
def run(bows_first, tmp_path_factory):
    output = tmp_path_factory.mktemp("headed_run")
    opts = [*OFFLINE, "SEED", 0, "SOLVER.MAX_ITER", 400, "ORIENT.AUGMENT.CROP", 128]
    opts += ["SOLVER.IMS_PER_BATCH", 4, "SOLVER.BASE_LR", 0.005, "ORIENT.INPUT.LEVELS", 1]
    train("surround_nano", [*opts, "OUTPUT_DIR", output], data=bows_first)
    return output


def test_only_labels_that_start_at_the_front_have_a_heading(generated, bows_first, trained):
    dataset = read_dataset(bows_first)
    assert {scene.headed for scene in dataset.scenes} == {(0, 1)}  # not the unknown "vehicle"
    assert {scene.headed for scene in read_dataset(generated).scenes} == {()}
    assert d2_orient.Predictor(trained / "model_final.pth").model.headed == ()
    for scene in dataset.scenes:  # as a converter leaves them: short side first, by a rule
        boxes = geometry.polygons_to_boxes(torch.from_numpy(scene.quads))
        scene.quads = geometry.boxes_to_polygons(boxes).roll(1, 1).numpy()
    assert classes_in_dota_order(dataset.scenes, dataset.classes) == ()


def test_a_class_that_is_merged_with_one_without_a_heading_has_none(bows_first):
    dataset = read_dataset(bows_first)
    match = ClassMatch(dataset.classes, ["ship", "plane"], ClassSelection(rename=["vehicle=ship"]))
    assert match(dataset.scenes[0]).headed == (1,)


@pytest.mark.parametrize(
    ("bow", "corners"),
    [
        ((79, 51), [80, 45, 80, 55, 40, 55, 40, 45]),
        ((42, 50), [40, 55, 40, 45, 80, 45, 80, 55]),
        ((0, 0), None),
        (("", ""), None),
    ],
)
def test_an_hrsc_ship_starts_at_its_bow(tmp_path, bow, corners):
    write_image(tmp_path / "FullDataSet/AllImages/1.bmp")
    header = "<header_x>{}</header_x><header_y>{}</header_y>".format(*bow)
    write_text(tmp_path / "FullDataSet/Annotations/1.xml", SHIP.format(header))
    (scene,) = read_dataset(tmp_path).scenes
    assert scene.headed == ((0,) if corners else ())
    expected = corners or [40, 45, 80, 45, 80, 55, 40, 55]
    np.testing.assert_allclose(scene.quads.ravel(), expected, atol=1e-9)


def test_the_real_hrsc_ship_points_up_and_left(real_data):
    (scene,) = read_dataset(real_data / "hrsc").scenes
    np.testing.assert_allclose(scene.quads[0, :2].mean(0), (344, 55), atol=8)


@pytest.mark.parametrize(("mirrored", "turns"), list(itertools.product((False, True), range(4))))
def test_a_front_comes_back_from_every_view(mirrored, turns):
    pixels, view = np.zeros((20, 30, 1)), Symmetry(mirrored, turns)
    pixels[5, 7], pixels[6, 10] = 1, 2  # a centre, and a point ahead of it
    centre, ahead = (np.argwhere(view.apply(pixels) == n)[0, 1::-1] for n in (1, 2))
    box, front = torch.tensor([[*centre, 4.0, 2, 0]]), torch.tensor(ahead - centre)[None].float()
    found = Detections(box, torch.ones(1), torch.zeros(1).long(), front)
    assert view.undo(found, 20, 30).fronts.tolist() == [[3, 1]]


def test_views_outvote_the_best_ones_front():
    box, label = torch.tensor([[9.0, 9, 8, 2, 0]]), torch.zeros(1).long()
    views = [
        Detections(box, torch.tensor([score]), label, torch.tensor([[x, 0.0]]))
        for score, x in ((0.9, 1), (0.8, -1), (0.7, -1))
    ]
    assert geometry.headings(box, fuse(views, 0.3).fronts).tolist() == [270]


def test_map_outputs_give_degrees_east_of_true_north(tmp_path):
    # At 60 N and 3 degrees east of its central meridian, UTM's north is 2.6 degrees east.
    grid = (1, 0, 667_295, 0, -1, 6_655_205), "EPSG:32631"
    write_geotiff(path := tmp_path / "a.tif", np.zeros((50, 50, 3), np.uint8), *grid)
    boxes, degrees = torch.tensor([[20.0, 20, 30, 8, 0]] * 3), torch.tensor([90, 270, torch.nan])
    quads = geometry.front_first(geometry.boxes_to_polygons(boxes), degrees).double().numpy()
    assert quads[:, 0].tolist() == [[35, 16], [5, 24], [5, 16]]
    found = PolygonDetections(quads, np.ones(3), np.array([0, 0, 1]))
    place = d2_orient.data.rasters.open_raster(path).georeference
    scene = Prediction(path, "a", found, ("ship", "tank"), place, headed=(0,))
    for name in "a.geojson", "a.csv", "a.gpkg", "a.shp":
        writer_for(tmp_path / name, {path: "a"}, scene.class_names).write(tmp_path / name, [scene])
    features = json.loads((tmp_path / "a.geojson").read_text())["features"]
    rows = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    results = [[f["properties"]["heading"] for f in features], [r["heading"] or None for r in rows]]
    results += [pyogrio.raw.read(tmp_path / f"a.{kind}")[3][6] for kind in ("gpkg", "shp")]
    for values in results:
        np.testing.assert_allclose(np.array(values, float), [92.6, 272.6, np.nan], atol=0.02)


@pytest.mark.parametrize("tta", [False, True])
def test_a_model_learns_bow_from_stern(run, tta):
    predictor = d2_orient.Predictor(run / "model_final.pth", opts=["TEST.AUG.ENABLED", tta])
    right = []
    for seed in range(8):
        pixels, labels = generate_scene(np.random.default_rng([7, seed]), 512)
        (scene,) = predictor(pixels)
        ships = scene.corners[np.equal(scene.classes, "ship")]
        for quad in (np.reshape(x.outline, (4, 2)) for x in labels if x.name == "ship"):
            near = np.linalg.norm(ships.mean(1) - quad.mean(0), axis=1) < 5
            right += (fronts_of(ships[near]) @ (quad[1] - quad[0]) > 0).tolist()
    assert len(right) > 20
    assert np.mean(right) > 0.9


def test_the_heading_is_scored_and_reported(run, bows_first, tmp_path):
    scores = json.loads((run / "inference/headed_val/scores.json").read_text())
    assert "Percent within 45°" in (run / "inference/headed_val/report.html").read_text()
    assert set(scores["heading"]) == {"plane", "ship"}
    model, images = run / "model_final.pth", bows_first / "train/images"
    command("predict", model, images, "--output", tmp_path / "found")
    flags = "--detections", tmp_path / "found", "--json", tmp_path / "scores.json"
    command("evaluate", "--labels", bows_first, *flags)
    assert json.loads((tmp_path / "scores.json").read_text())["heading"]["ship"]["within_45"] > 90
