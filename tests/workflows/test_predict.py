import csv
import json
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
import rasterio
import shapely
import torch
from helpers import command, find_blobs, painted, refusal, write_image, write_text
from oracles import corners
from pyogrio import raw
from rasterio.warp import transform

import d2_orient
from d2_orient import DataError
from d2_orient.data.generated import write_geotiff
from d2_orient.data.rasters import open_raster
from d2_orient.modeling import OrientedDetector
from d2_orient.workflows.evaluate import evaluate

BOXES = [(100, 120, 90, 24, 30), (450, 300, 300, 30, -70)]  # the second lies across a seam
GRIDS = {
    "UTM": ((0.5, 0, 500_000, 0, -0.5, 6_000_000), "EPSG:32631"),
    "degrees": ((1e-5, 0, 18.1, 0, -1e-5, -63.2), "EPSG:4326"),
    "rotated": ((0.4, 0.3, 400_000, 0.3, -0.4, 4_000_000), "EPSG:32733"),
    "oblong, south up": ((2, 0, 2e6, 0, 0.7, 8e6), "EPSG:3857"),
}


@pytest.fixture
def model(trained):
    return trained / "model_final.pth"


@pytest.fixture
def searches(monkeypatch):
    """Puts a perfect detector in the network's place, and counts its windows."""
    calls = []
    monkeypatch.setattr(OrientedDetector, "_detect", lambda _, w: calls.append(1) or find_blobs(w))
    return calls


def planted(path, grid=GRIDS["UTM"]):
    write_geotiff(path, painted(BOXES, 600, 800), *grid)
    return path


def assert_on_their_pixels(model, grid, tmp_path):
    """The objects are rectangles on the ground, so oblong pixels show them stretched."""
    sides = np.array(open_raster(planted(tmp_path / "a.tif", grid)).pixel_size)
    stretch = np.round(sides.max() / sides, 2)
    stretched = cv2.resize(painted(BOXES, 600, 800), None, None, *stretch)
    write_geotiff(tmp_path / "a.tif", stretched, *grid)
    for name in "out.geojson", "out.gpkg":
        command("predict", model, tmp_path / "a.tif", "--output", tmp_path / name)
        meta, _, shapes, _ = raw.read(tmp_path / name)
        expected_crs = rasterio.CRS.from_user_input("EPSG:4326" if "json" in name else grid[1])
        assert rasterio.CRS.from_user_input(meta["crs"]) == expected_crs
        polygons = sorted(shapely.from_wkb(shapes), key=lambda polygon: polygon.area)
        for polygon, box in zip(polygons, BOXES, strict=True):
            assert polygon.exterior.is_ccw
            x, y = transform(expected_crs, grid[1], *polygon.exterior.xy)
            pixels = np.transpose(
                rasterio.transform.rowcol(rasterio.Affine(*grid[0]), x, y, op=lambda v: v)
            )
            ours, true = shapely.Polygon(pixels[:, ::-1] / stretch), shapely.Polygon(corners(box))
            assert ours.hausdorff_distance(true) < 1


@pytest.mark.parametrize("grid", GRIDS)
def test_planted_objects_come_back_within_a_pixel(model, searches, tmp_path, grid):
    assert_on_their_pixels(model, GRIDS[grid], tmp_path)


@pytest.mark.parametrize("name", ["OSBS_029.tif", "test_tiled.tif"])
def test_on_the_grids_of_real_rasters(model, searches, real_data, tmp_path, name):
    with rasterio.open(real_data / "geotiff" / name) as file:
        assert_on_their_pixels(model, (file.transform[:6], file.crs), tmp_path)
    assert d2_orient.predict(model, real_data / "geotiff" / name)[0].georeference


def test_length_width_and_bearing_are_on_the_ground(model, searches, tmp_path):
    # At 60 degrees north, a metre of Web Mercator is half a metre.
    path = planted(tmp_path / "a.tif", ((2, 0, 0, 0, -2, 8_399_738), "EPSG:3857"))
    (scene,) = d2_orient.predict(model, path)
    np.testing.assert_allclose(
        sorted(scene.ground.tolist()), [(90, 24, 60), (300, 30, 160)], atol=1
    )


def test_an_object_on_the_antimeridian_is_cut_there(model, searches, tmp_path):
    (x,), (y,) = transform("EPSG:4326", "EPSG:32660", [180], [50])
    path = planted(tmp_path / "a.tif", ((1, 0, x - 100, 0, -1, y + 120), "EPSG:32660"))
    d2_orient.predict(model, path, tmp_path / "out.geojson")
    features = json.loads((tmp_path / "out.geojson").read_text())["features"]
    cut = min(features, key=lambda feature: feature["properties"]["length_m"])
    parts = shapely.geometry.shape(cut["geometry"]).geoms
    assert sorted(round(part.centroid.x) for part in parts) == [-180, 180]
    assert cut["properties"]["length_m"] == pytest.approx(90, abs=1.5)


def test_pixels_never_pass_for_degrees(model, tmp_path, capsys):
    write_geotiff(tmp_path / "no-crs.tif", painted(BOXES, 60, 80), crs=None)
    for image in write_image(tmp_path / "a.png"), tmp_path / "no-crs.tif":
        for output in tmp_path / "out.geojson", tmp_path / "out.gpkg":
            assert "not georeferenced" in refusal(
                capsys, "predict", model, image, "--output", output
            )
            assert not output.exists()


def test_rasters_in_two_systems_get_a_layer_each(model, searches, tmp_path, capsys):
    paths = [planted(tmp_path / name / "a.tif", GRIDS[name]) for name in ("UTM", "rotated")]
    d2_orient.predict(model, paths, tmp_path / "out.gpkg")
    meta, _, _, columns = raw.read(tmp_path / "out.gpkg", "detections_2")
    assert (meta["crs"], list(columns[2])) == ("EPSG:32733", ["rotated/a.tif"] * 2)
    raw.write(str(tmp_path / "out.gpkg"), None, [np.ones(1)], ["n"], layer="my survey")
    assert "my survey" in refusal(
        capsys, "predict", model, *paths, "--output", tmp_path / "out.gpkg"
    )
    assert "share a name" in refusal(
        capsys, "predict", model, *paths, "--output", tmp_path / "task1"
    )


def test_csv_keeps_names_as_text(model, searches, tmp_path):
    write_image(tmp_path / "in/=1+1,a.png", painted(BOXES, 600, 800))
    planted(tmp_path / "in/b.tif")
    command(
        "predict",
        model,
        tmp_path / "in",
        "--output",
        tmp_path / "o.csv",
        "--preview",
        tmp_path / "p",
    )
    rows = list(csv.DictReader((tmp_path / "o.csv").read_text().splitlines()))
    assert [(row["image"], row["latitude"][:4]) for row in rows[::2]] == [
        ("'=1+1,a.png", ""),
        ("b.tif", "54.1"),
    ]
    assert cv2.imread(str(tmp_path / "p/b.tif.png")).any()


def test_task1_files_score_as_the_run_did(model, generated, trained, tmp_path):
    command("predict", model, generated / "val/images", "--output", tmp_path / "found")
    assert len(list((tmp_path / "found").iterdir())) == 3
    saved = json.loads((trained / "inference/gen_val/scores.json").read_text())
    assert evaluate(generated, tmp_path / "found")["AP50_voc12"] == pytest.approx(
        saved["AP50_voc12"]
    )


def test_thresholds(model, generated):
    best = torch.load(model)["score_threshold"]
    lowest = [
        min(d2_orient.predict(model, generated / "val/images", score_threshold=s)[0].scores)
        for s in (None, 0.01)
    ]
    assert lowest[0] >= best > 0.1 > lowest[1] >= 0.01


def test_test_time_augmentation_makes_turns_irrelevant(model, generated, tmp_path):
    pixels = cv2.imread(str(generated / "val/images/val_000.png"))
    paths = [write_image(tmp_path / f"{turns}.png", np.rot90(pixels, turns)) for turns in (0, 1)]
    plain, turned = d2_orient.predict(model, paths, opts=["TEST.AUG.ENABLED", True])
    assert len(plain) > 2
    assert plain.scores == pytest.approx(turned.scores, abs=1e-4)


def test_a_bad_scene_costs_the_others_nothing_and_a_rerun_skips_them(model, searches, tmp_path):
    names, output = ["20240501_a", "20240502_b", "20240503_c"], tmp_path / "out.csv"
    paths = [planted(tmp_path / f"in/{name}.tif") for name in names]
    write_text(paths[1], paths[1].read_bytes()[:2000])
    with pytest.raises(DataError, match=r"1 of 3 scenes failed:\n.*b\.tif cannot be read"):
        d2_orient.predict(model, tmp_path / "in", output)
    assert len(output.read_text().splitlines()) == 1 + 4
    planted(paths[1])
    for opts, windows in ([], 4), ([], 0), (["ORIENT.TEST.NMS_THRESHOLD", 0.2], 12):
        searches.clear()
        d2_orient.predict(model, tmp_path / "in", output, opts=opts)
        assert windows * 0.5 <= len(searches) <= windows
        assert len(output.read_text().splitlines()) == 1 + 6


def test_two_processes_agree_with_one_and_a_kill_loses_little(model, generated, tmp_path):
    for copy in range(6):
        shutil.copytree(generated / "train/images", tmp_path / f"in/{copy}")
    words = ["-m", "d2_orient", "predict", model, tmp_path / "in", "--output", tmp_path / "two.csv"]
    with subprocess.Popen([sys.executable, "-u", *words], stdout=subprocess.PIPE) as process:
        next(line for line in process.stdout if line.startswith(b"3/"))
        process.kill()
    assert not (tmp_path / "two.csv").exists()
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    done = subprocess.run([*torchrun, *words], capture_output=True, text=True)
    assert "already finished" in done.stdout, done.stderr
    d2_orient.predict(model, tmp_path / "in", tmp_path / "one.csv")
    one, two = (
        np.loadtxt(tmp_path / name, delimiter=",", skiprows=1, usecols=range(2, 11))
        for name in ("one.csv", "two.csv")
    )
    np.testing.assert_allclose(one, two, atol=0.011)


@pytest.mark.parametrize("name", ["out.geojson", "out.gpkg", "out.csv"])
def test_a_scene_of_nodata_gives_an_empty_output(model, searches, tmp_path, name):
    write_geotiff(tmp_path / "in/task2/a.tif", np.full((700, 700, 3), 255, np.uint8), nodata=255)
    d2_orient.predict(model, tmp_path / "in", tmp_path / name)
    assert (len(raw.read(tmp_path / name, return_fids=True)[1]), searches) == (0, [])


def test_flags_fit_a_deep_raster_to_the_model(model, generated, tmp_path, capsys):
    image = generated / "val/images/val_000.png"
    bgr = cv2.imread(str(image)).astype(np.uint16) * 16
    write_geotiff(path := tmp_path / "deep.tif", np.dstack([bgr, bgr[..., :1]]))
    words = ["predict", model, path, "--output", tmp_path / "out.csv", "ORIENT.WINDOW.SIZE", 600]
    assert "--bands" in refusal(capsys, *words)
    assert "--value-range" in refusal(capsys, *words, "--bands", 3, 2, 1)
    command(*words, "--bands", 3, 2, 1, "--value-range", 0, 4080, "--tta")
    (expected,) = d2_orient.predict(model, image, opts=["TEST.AUG.ENABLED", True])
    scores = np.loadtxt(tmp_path / "out.csv", delimiter=",", skiprows=1, usecols=2)
    assert scores == pytest.approx(expected.scores, abs=1e-4)
