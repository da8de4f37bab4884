"""Each object counts once: across tiles, within an aoi, by zone, and over HTTP."""

import csv
import http.server
import itertools
import json
import threading
from pathlib import Path

import numpy as np
import pyogrio
import pytest
import rasterio
import rasterio.shutil
import shapely
from helpers import command, find_blobs, painted, refusal
from oracles import corners
from PIL import Image
from tool_samples import write_layer

import d2_orient
from d2_orient import DataError
from d2_orient.data.formats import WRITERS, read_dataset
from d2_orient.data.generated import write_geotiff
from d2_orient.data.rasters.windowed import WindowedRaster
from d2_orient.evaluation.scoring import PolygonDetections
from d2_orient.modeling import OrientedDetector

MODEL = Path(__file__).parents[1] / "fixtures/format_1.pth"
BOXES = [(x, y, 50, 14, x + y) for x in range(45, 600, 85) for y in range(45, 600, 85)]
NOISE = np.random.default_rng(0).integers(90, size=(600, 600, 3), dtype=np.uint8)
SCENE = painted(BOXES, 600, 600) | NOISE


@pytest.fixture(autouse=True)
def perfect(monkeypatch, tmp_path):
    monkeypatch.setattr(OrientedDetector, "_detect", lambda _, windows: find_blobs(windows))
    monkeypatch.chdir(tmp_path)


def cut(pixels, name, overlap=0, step=200, **profile):
    for y, x in itertools.product(range(0, len(pixels), step), repeat=2):
        grid = (0.5, 0, 500_000 + x / 2, 0, -0.5, 6_000_000 - y / 2)
        tile = pixels[y : y + step + overlap, x : x + step + overlap]
        write_geotiff(Path(name.format(f"{x}_{y}")), tile, grid, **profile)


def centres(scenes):
    return np.array(sorted(map(tuple, np.vstack([s.map_corners.mean(1) for s in scenes]).round(3))))


def square(x0, y0, x1, y1):
    return np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]])


@pytest.mark.parametrize("overlap", [0, 1, 70])
def test_tiles_give_the_whole_scenes_objects(overlap):
    write_geotiff(Path("whole.tif"), SCENE)
    cut(SCENE, "tiles/{}.tif", overlap)
    expected, tiles = d2_orient.predict(MODEL, "whole.tif"), d2_orient.predict(MODEL, "tiles")
    assert (len(centres(expected)), len(tiles)) == (len(BOXES), 9)
    np.testing.assert_allclose(centres(tiles), centres(expected), atol=0.01, rtol=0)
    assert all((scene.corners.mean(1) < 200.01 + overlap).all() for scene in tiles)
    rasterio.shutil.copy("whole.tif", "tiles/all.vrt", driver="VRT")
    assert len(centres(d2_orient.predict(MODEL, "tiles"))) == len(BOXES)


@pytest.mark.parametrize(
    ("names", "later"),
    [
        (["in/a_{}.tif", "in/b_{}.tif"], painted(BOXES, 600, 600) | NOISE[::-1]),
        (["in/a/{}.tif", "in/b/{}.tif"], painted(BOXES, 600, 600) | NOISE // 2),
        (["in/2024-05-01_{}.tif", "in/20240601_{}.tif"], SCENE),
    ],
    ids=["pixels", "folders", "names"],
)
def test_scenes_of_different_dates_stay_apart(names, later):
    for name, pixels in zip(names, (SCENE, later), strict=True):
        cut(pixels, name)
    scenes = d2_orient.predict(MODEL, "in")
    assert [len(centres(half)) for half in (scenes[:9], scenes[9:])] == [len(BOXES)] * 2


def test_a_damaged_tile_costs_only_itself(capsys):
    cut(SCENE, "tiles/{}.tif", compress="none")
    (torn := Path("tiles/400_400.tif")).write_bytes(torn.read_bytes()[:5000])
    message = refusal(capsys, "predict", MODEL, "tiles", "--output", "out.geojson")
    assert "1 of 9 scenes failed" in message
    assert len(pyogrio.raw.read("out.geojson")[2]) >= len(BOXES) - 9


def test_one_object_has_one_class_but_a_ship_in_a_harbour_stays():
    boxes = [(50, 50, 40, 12, 0), (51, 50, 40, 12, 2), (60, 60, 120, 60, 0)]
    found = PolygonDetections(
        np.array([*map(corners, boxes)]), np.array([0.9, 0.8, 0.7]), np.array([1, 2, 0])
    )
    scene = d2_orient.Prediction(Path("a"), "a", found, ("plane", "ship", "vehicle"), None)
    assert d2_orient.Predictor(MODEL, score_threshold=0.5).confident(scene).classes == [
        "ship",
        "plane",
    ]
    each = d2_orient.Predictor(MODEL, opts=["ORIENT.TEST.CLASS_THRESHOLDS", (0.75, 0.95, 0)])
    assert each.confident(scene).classes == ["vehicle"]


def test_only_the_aoi_is_read_and_reported(monkeypatch):
    write_geotiff(Path("a.tif"), np.tile(SCENE, (5, 5, 1)))
    write_layer(Path("aoi.geojson"), [square(1200, 1200, 1440, 1800)], "EPSG:4326")
    read, windows = WindowedRaster.read, []
    monkeypatch.setattr(WindowedRaster, "read", lambda *a: windows.append(a[1:3]) or read(*a))
    (scene,) = d2_orient.predict(MODEL, "a.tif", aoi="aoi.geojson")
    assert len(scene) == 3 * 7
    assert all(900 < side.start < side.stop < 2100 for window in windows for side in window)
    write_layer(Path("far.geojson"), [square(5000, 0, 6000, 99)], "EPSG:4326")
    with pytest.raises(DataError, match="outside every image"):
        d2_orient.predict(MODEL, "a.tif", aoi="far.geojson")


@pytest.mark.parametrize("output", ["out.geojson", "out.gpkg", "out.shp", "out.csv", "out.json"])
def test_zones_are_counted_and_their_names_stay_text(output, capsys):
    names = ['=SUM(A1), "x"', "<b>Kai</b> [red]é", "empty"]
    shapes = [square(0, 0, 600, 250), square(0, 0, 170, 90), square(900, 0, 999, 99)]
    write_geotiff(Path("a.tif"), SCENE)
    write_layer(Path("berths.gpkg"), shapes, "EPSG:3857", Name=names)
    for _ in range(2):  # a rerun replaces its own files
        command("predict", MODEL, "a.tif", "--zones", "berths.gpkg", "--output", output)
    rows = list(csv.reader(Path("out_counts.csv").read_text("utf-8").splitlines()))
    expected = [["zone", "all"], [f"'{names[0]}", "19"], [names[1], "2"], ["empty", "0"]]
    assert [[row[0], row[-1]] for row in rows] == [*expected, ["(no zone)", "28"]]
    assert names[1] in capsys.readouterr().out
    if output == "out.csv":
        zones = [
            row["zone"].removeprefix("'")
            for row in csv.DictReader(Path(output).read_text("utf-8").splitlines())
        ]
    elif output == "out.json":
        zones = [result["zone"] for result in json.loads(Path(output).read_text())]
    else:
        zones = pyogrio.raw.read(output, columns=["zone"])[3][0].tolist()
    assert [zones.count(name) for name in names] == [19, 2, 0]


@pytest.mark.parametrize("to", WRITERS)
def test_predictions_come_back_as_labels_and_onto_the_map(to):
    write_geotiff(Path("a.tif"), np.tile(SCENE, (1, 4, 1)))
    (scene,) = d2_orient.predict(MODEL, "a.tif", "labels", to=to)
    dataset = read_dataset("labels")
    assert sorted((s.width, s.height) for s in dataset.scenes) == [(800, 600)] * 3
    quads = np.vstack([np.add(s.quads, (int(s.name.split("_")[1]), 0)) for s in dataset.scenes])
    assert len(quads) == len(scene) == 4 * len(BOXES)
    assert abs(quads[:, None] - scene.corners).max((2, 3)).min(0).max() < 0.01
    command("convert", "labels", "--to", "gpkg", "--output", "map.gpkg")
    placed = shapely.get_coordinates(shapely.from_wkb(pyogrio.raw.read("map.gpkg")[2]))
    offsets = placed.reshape(-1, 1, 5, 2)[:, :, :4] - scene.map_corners
    assert abs(offsets).max((2, 3)).min(0).max() < 0.005


def test_ultralytics_opens_the_yolo_form(monkeypatch, tmp_path):
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    monkeypatch.setenv("YOLO_OFFLINE", "true")
    monkeypatch.setattr(Image, "open", Image.open)  # importing Ultralytics replaces it
    loading = pytest.importorskip("ultralytics.data.dataset")
    write_geotiff(Path("a.tif"), np.tile(SCENE, (1, 4, 1)))
    d2_orient.predict(MODEL, "a.tif", "labels", to="yolo")
    data = {"names": dict(enumerate("abc")), "channels": 3}
    sets = (
        loading.YOLODataset(f"labels/images/{s}", data=data, task="obb") for s in ("train", "val")
    )
    assert sum(len(image["cls"]) for own in sets for image in own.labels) == 4 * len(BOXES)


class Ranges(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_HEAD(self, body=False):
        server, file = self.server, Path(self.path.partition("?")[0][1:])
        if not file.is_file():
            return self.send_error(404)
        data, asked = file.read_bytes(), self.headers.get("Range") if server.ranges else None
        first, last = map(int, asked[6:].split("-")) if asked else (0, len(data) - 1)
        part = data[first : last + 1]
        self.send_response(206 if asked else 200)
        if asked:
            self.send_header("Content-Range", f"bytes {first}-{first + len(part) - 1}/{len(data)}")
        self.send_header("Content-Length", str(len(part)))
        self.end_headers()
        if body:
            server.sent += len(part)
            self.wfile.write(part[: max(0, server.drops_at - first)])
        return None

    def do_GET(self):
        self.do_HEAD(body=True)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("GDAL_HTTP_MAX_RETRY", "0")
    write_geotiff(Path("plain.tif"), np.tile(SCENE, (4, 4, 1)))
    rasterio.shutil.copy("plain.tif", "a.tif", driver="COG", compress="none", resampling="average")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Ranges) as own:
        own.ranges, own.sent, own.drops_at = True, 0, 1 << 40
        own.handle_error = lambda *_: None  # GDAL hangs up on a server without ranges
        own.url = f"http://127.0.0.1:{own.server_port}/a.tif?token=secret"
        threading.Thread(target=own.serve_forever, daemon=True).start()
        yield own
        own.shutdown()


def test_a_url_is_read_in_place_and_by_its_overviews(server):
    (local,), size = d2_orient.predict(MODEL, "a.tif"), Path("a.tif").stat().st_size
    (remote,) = d2_orient.predict(MODEL, server.url, "out/a.csv")
    assert (remote.name, remote.corners.tolist()) == ("a.tif", local.corners.tolist())
    assert not any(b"secret" in f.read_bytes() for f in Path("out").rglob("*") if f.is_file())
    server.sent = 0
    (coarse,) = d2_orient.predict(
        MODEL, f"/vsicurl/{server.url}", opts=["ORIENT.INPUT.SCALE", 0.25]
    )
    assert 0 < server.sent < 0.15 * size
    gaps = np.linalg.norm(coarse.corners.mean(1)[:, None] - local.corners.mean(1), axis=2)
    assert (len(coarse), gaps.min(0).max() < 4) == (len(local), True)


@pytest.mark.parametrize("fault", [{"ranges": False}, {"drops_at": 9_000_000}, {"drops_at": 10}])
def test_a_faulty_server_gives_an_error_and_no_output(server, capsys, fault):
    vars(server).update(fault)
    message = refusal(capsys, "predict", MODEL, server.url, "--output", "a.csv")
    assert ("a.tif" in message, "secret" in message, Path("a.csv").exists()) == (True, False, False)
