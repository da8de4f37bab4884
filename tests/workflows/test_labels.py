"""The check, convert and evaluate commands."""

import json
import shutil

import numpy as np
import pytest
import shapely
from helpers import command, refusal, write_image, write_text
from lxml import html
from oracles import corners
from pycocotools.coco import COCO

from d2_orient.data.formats import dota, read_dataset
from d2_orient.data.generated import write_geotiff
from d2_orient.evaluation import task1
from d2_orient.evaluation.scoring import PolygonDetections
from d2_orient.workflows.evaluate import evaluate

LINE = "10 20 50 20 50 30 10 30"
ODD_NAMES = [
    "<script>alert(1)</script>",
    "../x",
    "oil tanker",
    "tug-boat",
    "船",
    "no",
    "747 8",
    "1.5",
]


def checked(path, tmp_path, *more):
    command("check", path, "--json", tmp_path / "check.json", *more)
    return json.loads((tmp_path / "check.json").read_text())


@pytest.fixture
def odd(tmp_path):
    """Odd class and image names, with corners that are concave or off the image."""
    rng = np.random.default_rng(0)
    for split, name in ("train", "a.b__c.JPG"), ("val", "影像.png"):
        image = write_image(tmp_path / "odd" / split / name)
        shapes = [
            {
                "label": label,
                "points": corners(rng.uniform(3, 110, 5)).tolist(),
                "difficult": i == 2,
            }
            for i, label in enumerate(ODD_NAMES)
        ]
        shapes.append({"label": "no", "points": [[0, 0], [40, 0], [10, 10], [0, 40]]})
        write_text(image.with_suffix(".json"), json.dumps({"shapes": shapes}))
    write_text(write_image(tmp_path / "odd/train/sea.png").with_suffix(".json"), '{"shapes": []}')
    write_image(tmp_path / "odd/test/new.png")
    return tmp_path / "odd"


def test_check_lists_every_problem(tmp_path, capsys):
    lines = [
        LINE,
        "50 30 10 30 10 20 50 20",
        "0 0 9 0 0 9 9 9",
        "1 1 2 2 3 3 4 4",
        "200 0 210 0 210 9 200 9",
    ]
    write_text(tmp_path / "d/train/labelTxt/a.txt", "".join(f"{line} ship\n" for line in lines))
    write_text(tmp_path / "d/train/labelTxt/orphan.txt", "")
    write_text(tmp_path / "d/val/labelTxt/copy.txt", f"{LINE} car 1")
    for name in "train/images/a", "train/images/lonely", "val/images/copy":
        write_image(tmp_path / f"d/{name}.png")
    result = checked(tmp_path / "d", tmp_path, "--preview", tmp_path / "previews")
    assert (result["images"], result["objects"], result["classes"]) == (2, 6, {"car": 1, "ship": 5})
    found = {
        p["kind"].split()[0]: (p["file"].split("/")[-1], p["line"]) for p in result["problems"]
    }
    assert found == {
        "duplicate": ("a.txt", 2),
        "self-crossing": ("a.txt", 3),
        "degenerate": ("a.txt", 4),
        "object": ("a.txt", 5),
        "image": ("lonely.png", None),
        "labels": ("orphan.txt", None),
        "val": ("copy.png", None),
    }
    assert "a.txt:4" in capsys.readouterr().out
    assert sorted(p.name for p in (tmp_path / "previews").iterdir()) == [
        "train_a.png",
        "val_copy.png",
    ]
    for name in "train/labelTxt/a", "val/labelTxt/copy":
        write_text(tmp_path / f"d/{name}.txt", "1 2 3")
    assert refusal(capsys, "check", tmp_path / "d").count(".txt:1: expected") == 2


def test_check_finds_ssdds_leaked_images(real_data, tmp_path):
    kinds = [problem["kind"] for problem in checked(real_data / "ssdd", tmp_path)["problems"]]
    assert kinds.count("test image identical to a train image") == 10


def assert_same_labels(first, second):
    assert first.classes == second.classes
    assert set(second.splits) == {name for name, scenes in first.splits.items() if scenes}
    for split in second.splits:
        ours, theirs = (sorted(d.splits[split], key=lambda s: s.name) for d in (first, second))
        for a, b in zip(ours, theirs, strict=True):
            assert (a.name, a.labelled, a.classes.tolist()) == (
                b.name,
                b.labelled,
                b.classes.tolist(),
            )
            np.testing.assert_allclose(a.quads, b.quads, atol=0.01, rtol=0)


@pytest.mark.parametrize("to", ["dota", "yolo", "coco"])
def test_converting_there_and_back(odd, tmp_path, to, capsys):
    command("convert", odd, "--to", to, "--output", tmp_path / "there")
    assert {"dota": "single words"}.get(to, "no 'difficult' flag") in capsys.readouterr().out
    command("convert", tmp_path / "there", "--to", "coco", "--output", tmp_path / "back")
    assert_same_labels(read_dataset(odd), back := read_dataset(tmp_path / "back"))
    assert back.difficult_objects == (0 if to == "yolo" else 2)
    assert len(COCO(tmp_path / "back/annotations/instances_val.json").anns) == 9


@pytest.mark.parametrize("to", ["dota", "yolo", "coco"])
@pytest.mark.parametrize("name", ["dota", "yolo-dota8", "rolabelimg", "ucas-aod", "hrsc", "dior-r"])
def test_converting_real_samples(real_data, tmp_path, name, to):
    command("convert", real_data / name, "--to", to, "--output", tmp_path)
    ours, theirs = read_dataset(real_data / name), read_dataset(tmp_path)
    if to == "yolo" and len(ours.scenes) == 1:  # Ultralytics needs a val split, so this is both
        assert theirs.splits.pop("val")[0].image == theirs.splits["train"][0].image
    assert_same_labels(ours, theirs)


def test_converting_overwrites_nothing(odd, tmp_path, capsys):
    before = sorted(tmp_path.rglob("*"))
    for output in odd, odd / "new", tmp_path:
        assert "--output" in refusal(capsys, "convert", odd, "--to", "dota", "--output", output)
    assert sorted(tmp_path.rglob("*")) == before


def test_class_names_stay_text(odd, tmp_path):
    dataset = read_dataset(odd)
    (scene,) = dataset.splits["val"]
    quads = scene.quads + np.arange(9)[:, None, None] % 2 * 30
    found = {scene.name: PolygonDetections(quads, np.linspace(1, 0.5, 9), scene.classes)}
    task1.write_folder(tmp_path / "out/found", found, dataset.classes)
    assert (
        len(list((tmp_path / "out").rglob("*.txt"))) == len(list(tmp_path.glob("out/found/*"))) == 8
    )
    command(
        "evaluate", "--labels", odd, "--detections", tmp_path / "out/found", "--report", tmp_path
    )
    page = html.parse(tmp_path / "report.html")
    assert not page.xpath("//script | //link | //*[@href] | //img[not(starts-with(@src, 'data:'))]")
    assert {"<script>alert(1)</script>", "../x", "船"} <= set(page.xpath("//th/text()"))
    assert len(page.xpath("//polyline")) == 7
    assert page.xpath("//img")


def assert_equals_the_devkit(labels, detections, tmp_path):
    official = pytest.importorskip("dotadevkit.evaluate.task1")
    names = write_text(tmp_path / "names", "\n".join(path.stem for path in labels.iterdir()))
    ours = evaluate(labels, detections)["classes"]
    paths = str(detections / "Task1_{:s}.txt"), str(labels / "{:s}.txt"), str(names)
    for name, aps in ours.items():
        for key, threshold in ("AP50_voc07", 0.5), ("AP50_voc12", 0.5), ("AP75_voc12", 0.75):
            expected = official.voc_eval(*paths, name, threshold, use_07_metric="07" in key)[2]
            assert aps[key] == pytest.approx(100 * expected, abs=1e-6), (name, key)
    return ours


def test_equals_the_official_scorer_on_real_detections(real_data, tmp_path):
    for path in (real_data / "dota-results/merged").iterdir():
        rows = enumerate(map(str.split, path.read_text().splitlines()))
        untied = (
            f"{name} {float(s) - 1e-9 * i} {' '.join(quad)}\n" for i, (name, s, *quad) in rows
        )
        write_text(tmp_path / "found" / path.name, "".join(untied))
    labels = real_data / "dota-results/labelTxt"
    assert len(assert_equals_the_devkit(labels, tmp_path / "found", tmp_path)) > 5


@pytest.mark.parametrize("seed", range(8))
def test_equals_the_official_scorer_on_random_cases(tmp_path, seed):
    rng, classes, found = np.random.default_rng(seed), dota.CLASSES["1.0"][:3], {}
    for image in map(str, range(5)):
        boxes = rng.uniform((50, 50, 20, 8, -90), (250, 250, 70, 30, 90), (25, 5))
        quads, labels = np.array([corners(box) for box in boxes]), rng.integers(3, size=25)
        quads[:6, 0] += 0.55 * (quads[:6, 2] - quads[:6, 0])  # concave
        quads[6:9], boxes[6:9], labels[6:9] = (
            quads[9:12, ::-1],
            boxes[9:12],
            labels[9:12],
        )  # repeated
        assert not shapely.Polygon(quads[0]).equals(shapely.Polygon(quads[0]).convex_hull)
        flags = rng.choice([0, 0, 0, 1, 2], 25)
        flags[6:9] = flags[9:12]
        lines = (
            f"{' '.join(map(str, quad.ravel()))} {classes[label]} {flag}\n"
            for quad, label, flag in zip(quads, labels, flags, strict=True)
        )
        write_text(tmp_path / f"labels/{image}.txt", "".join(lines))
        picks = rng.integers(25, size=60)
        seen = np.array([corners(box) for box in boxes[picks] + rng.normal(0, 2, (60, 5))])
        found[image] = PolygonDetections(seen, rng.random(60), labels[picks])
    task1.write_folder(tmp_path / "found", found, classes)
    ours = assert_equals_the_devkit(tmp_path / "labels", tmp_path / "found", tmp_path)
    assert all(0 < row["AP75_voc12"] < row["AP50_voc12"] < 100 for row in ours.values())


@pytest.fixture
def two_splits(tmp_path):
    for split, name in ("train", "t"), ("val", "v 1.2"):
        write_text(tmp_path / f"labels/{split}/labelTxt/{name}.txt", f"{LINE} oil tank\n{LINE} car")
    return tmp_path / "labels"


@pytest.mark.parametrize(
    "text",
    [
        f"v 1.2 0.9 {LINE}",
        f"\ufeffV 1.2\t9e-1\t{LINE}\r\n\r\n",
        f"image score x1 y1 x2 y2 x3 y3 x4 y4\n# by hand\n  v 1.2 0.9 {LINE}  \n",
    ],
)
def test_detections_as_people_save_them(two_splits, tmp_path, text):
    write_text(tmp_path / "found/task1_Oil-Tank.TXT", text)
    command(
        "evaluate",
        "--labels",
        two_splits,
        "--detections",
        tmp_path / "found",
        "--json",
        tmp_path / "s.json",
    )
    scores = json.loads((tmp_path / "s.json").read_text())
    assert (scores["AP50_voc12"], scores["classes"]["car"]["AP50_voc07"], scores["images"]) == (
        50,
        0,
        1,
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"t {LINE}", ":2: expected 'image score"),
        (f"t nan {LINE}", ":2: nan is not"),
        (f"t 0,9 {LINE}", ":2: '0,9' is not a number"),
        (f"t__1__0___824 0.9 {LINE}", "merge the tiles"),
        (f"u 0.9 {LINE}", ":2: the labels have no image called 'u'"),
        (f"v 1.2 0.9 {LINE}", "--split: train or val"),
    ],
)
def test_bad_detections_are_named(two_splits, tmp_path, capsys, line, cause):
    write_text(tmp_path / "found/Task1_car.txt", f"t 0.5 {LINE}\n{line}")
    assert cause in refusal(
        capsys, "evaluate", "--labels", two_splits, "--detections", tmp_path / "found"
    )


@pytest.mark.parametrize("name", ["Storage_Tank", "storage tank", "storagetank"])
def test_any_spelling_of_a_class_is_scored(tmp_path, name):
    write_text(tmp_path / "labels/labelTxt/a.txt", f"{LINE} storage-tank 0")
    write_text(tmp_path / f"found/Task1_{name}.txt", f"a 0.9 {LINE}")
    scores = evaluate(tmp_path / "labels", tmp_path / "found")
    assert scores["classes"]["storage-tank"]["AP50_voc12"] == 100


def test_labels_count_even_without_their_image(generated, tmp_path):
    shutil.copytree(generated / "val", tmp_path / "val")
    (tmp_path / "val/images/val_000.png").unlink()
    write_text(tmp_path / "Task1_ship.txt", "")
    assert evaluate(tmp_path / "val", tmp_path / "Task1_ship.txt")["images"] == 4


@pytest.mark.parametrize(("shift", "count"), [(30, 1), (60, 0)])
def test_check_finds_rasters_that_overlap_on_the_ground(tmp_path, shift, count):
    for split, east in ("train", 0), ("val", shift):
        grid = 0.5, 0, 500_000 + east, 0, -0.5, 6_000_000
        pixels = np.full((100, 120, 3), east, np.uint8)
        write_geotiff(tmp_path / f"d/{split}/a.tif", pixels, transform=grid)
        write_text(tmp_path / f"d/{split}/a.txt", f"{LINE} ship")
    kinds = [problem["kind"] for problem in checked(tmp_path / "d", tmp_path)["problems"]]
    assert kinds == ["val raster that overlaps a training raster on the ground"] * count
