"""No command destroys what it did not write, or takes its own outputs for input."""

import json
import multiprocessing
import os
import resource
import shutil
import signal
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest
import rasterio.shutil
from helpers import command, find_blobs, painted, refusal, write_image, write_text
from PIL import Image
from pyogrio import raw

import d2_orient
from d2_orient import files
from d2_orient.data.generated import write_geotiff
from d2_orient.deploy import load_model
from d2_orient.engine.run_folder import RunFolder
from d2_orient.evaluation.scoring import PolygonDetections
from d2_orient.modeling import OrientedDetector
from d2_orient.outputs import Prediction, writer_for
from d2_orient.system.logs import logging_to
from d2_orient.workflows import demo
from d2_orient.workflows import predict as predicting
from d2_orient.workflows.inputs import find_images

MODEL = Path(__file__).parents[1] / "fixtures/format_1.pth"
BOXES = [(40, 40, 30, 10, 30), (90, 60, 40, 12, -70)]
LINE = "10 20 50 20 50 30 10 30"
OUTPUTS = ["out.geojson", "out.gpkg", "out.csv", "out"]


@pytest.fixture(scope="module")
def loaded():
    return load_model(MODEL)


@pytest.fixture(autouse=True)
def searches(monkeypatch, loaded, tmp_path):
    """Opens the model once, puts a perfect detector in the network's place and counts its calls."""
    calls = []
    monkeypatch.setattr("d2_orient.workflows.predictor.load_model", lambda *_: loaded)
    monkeypatch.setattr(predicting, "_last_loaded", {})
    monkeypatch.setattr(OrientedDetector, "_detect", lambda _, w: calls.append(1) or find_blobs(w))
    monkeypatch.chdir(tmp_path)
    return calls


def scene(name="in/a.tif", boxes=BOXES, **profile):
    write_geotiff(path := Path(name).absolute(), painted(boxes, 96, 128), **profile)
    return path


def labelled():
    write_image(Path("data/train/images/a.png"))
    write_text(Path("data/train/labelTxt/a.txt"), f"{LINE} ship 0\n")
    write_text(Path("found/Task1_ship.txt"), f"a 0.9 {LINE}\n")


def contents(path):
    path = Path(path)
    return {file: file.read_bytes() for file in [path, *path.rglob("*")] if file.is_file()}


def edit(file):
    if file.suffix == ".gpkg":
        with closing(sqlite3.connect(file)) as database, database:
            database.execute("DELETE FROM detections WHERE fid = 1")
    else:
        file.write_bytes(file.read_bytes() + b"\n")


PREDICT, EVALUATE = "predict MODEL in --output", "evaluate --labels data --detections found"
WRITTEN = {
    **{f"{PREDICT} {name}": name for name in OUTPUTS[:3]},
    f"{PREDICT} out": "out/Task1_plane.txt",
    f"{PREDICT} out.csv --preview p": "p/a.tif.png",
    "check data --json c.json": "c.json",
    "check data --preview p": "p/train_a.png",
    f"{EVALUATE} --json s.json": "s.json",
    f"{EVALUATE} --report r": "r/report.html",
    "convert data --to dota --output c": "c/train/labelTxt/a.txt",
    "convert data --to yolo --output c": "c/data.yaml",
}


@pytest.mark.parametrize(("line", "name"), WRITTEN.items(), ids=list(WRITTEN.values()))
def test_only_our_unchanged_files_are_replaced(line, name, capsys, searches):
    scene(), labelled()
    words = [MODEL if word == "MODEL" else word for word in line.split()]
    file = write_text(Path(name), "mine")
    assert "--overwrite" in refusal(capsys, *words)
    assert (file.read_text(), searches) == ("mine", [])
    command(*words, "--overwrite")
    command(*words)
    os.utime(file, (0, 0))
    command(*words)
    edit(file)
    edited = file.read_bytes()
    assert "has changed since" in refusal(capsys, *words)
    assert file.read_bytes() == edited
    command(*words, "--overwrite")
    assert file.read_bytes() != edited
    assert not [*Path().rglob(".d2_orient.*")]


def test_export_refuses_before_it_opens_the_model(capsys):
    write_text(Path("mine.onnx"), "mine")
    assert "--overwrite" in refusal(capsys, "export", "absent.pth", "--output", "mine.onnx")


def test_geopackages_with_other_work_in_them_stay():
    rasterio.shutil.copy(scene(), "raster.gpkg", driver="GPKG")
    d2_orient.predict(MODEL, "in", "reviewed.gpkg")
    raw.write("reviewed.gpkg", None, [np.ones(1)], ["n"], layer="detections_reviewed")
    for name in "raster.gpkg", "reviewed.gpkg":
        before = contents(name)
        with pytest.raises(d2_orient.OrientError, match="--overwrite"):
            d2_orient.predict(MODEL, "in", name)
        assert contents(name) == before
    with pytest.raises(d2_orient.OrientError, match="is an input"):
        d2_orient.predict(MODEL, "raster.gpkg", "raster.gpkg", overwrite=True)
    d2_orient.predict(MODEL, "in", "raster.gpkg", overwrite=True)
    assert len(raw.read("raster.gpkg")[2]) == 2


def test_an_open_geopackage_is_refused_and_one_that_was_only_shown_is_not(capsys):
    words = ["predict", MODEL, scene(), "--output", "out.gpkg"]
    command(*words)
    with closing(sqlite3.connect("out.gpkg")) as database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("SELECT * FROM detections").fetchall()
        assert "open in another program" in refusal(capsys, *words, "--overwrite")
    command(*words)
    assert len(raw.read("out.gpkg")[2]) == 2


def test_a_file_that_appears_during_the_work_stays():
    with pytest.raises(files.OutputError, match="--overwrite"), files.writing(Path("a.csv")) as new:
        new.write_text(write_text(Path("a.csv"), "mine").name)
    assert Path("a.csv").read_text() == "mine"


def test_empty_files_links_and_long_names():
    long = Path("x" * 249 + ".json")
    Path("link.json").symlink_to(write_text(long, ""))
    for value in 1, 2:
        files.write_json(Path("link.json"), value)
    assert (Path("link.json").is_symlink(), json.loads(long.read_text())) == (True, 2)
    os.mkfifo("pipe")
    with files.overwriting(), pytest.raises(files.OutputError, match="not a file"):
        files.prepare(Path("pipe"))
    with pytest.raises(files.OutputError, match="is a file"):
        files.prepare(long / "a.json")


def test_a_folder_keeps_what_we_did_not_write(capsys):
    labelled()
    convert = ["convert", "data", "--output", "c", "--to"]
    command(*convert, "yolo")
    command(*convert, "coco")
    assert sorted(path.name for path in Path("c").iterdir()) == ["annotations", "train"]
    notes = write_text(Path("c/train/notes.txt"), "mine")
    assert "notes.txt" in refusal(capsys, *convert, "dota")
    command(*convert, "dota", "--overwrite")
    assert (notes.read_text(), Path("c/annotations").exists()) == ("mine", False)
    assert "notes.txt" in capsys.readouterr().out
    words = ["convert", "data/train", "--to", "dota", "--output", "data", "--overwrite"]
    assert "input" in refusal(capsys, *words)


def test_task1_files_of_another_model(capsys):
    other, notes = (write_text(Path("out", name), "mine") for name in ("task1_x.TXT", "notes.txt"))
    words = ["predict", MODEL, scene(), "--output", "out"]
    assert "another model" in refusal(capsys, *words)
    command(*words, "--overwrite")
    assert (other.exists(), notes.exists()) == (False, True)


def test_a_run_keeps_the_users_config_and_report(loaded):
    folder, config = RunFolder("run"), write_text(Path("run/config.yaml"), "# mine")
    with pytest.raises(files.OutputError, match=r"config\.yaml"):
        folder.refuse_if_used()
    folder.write_config(loaded.cfg)
    assert config.read_text() == "# mine"
    config.unlink()
    folder.write_config(loaded.cfg)
    folder.refuse_if_used()
    assert d2_orient.load_config(config).ORIENT.CLASSES == loaded.cfg.ORIENT.CLASSES
    write_text(Path("run/metrics.json"), '{"iteration": 19, "lr": 0.1}\n')
    folder.refuse_if_used()
    write_text(Path("run/metrics.json"), '{"sales": 3}')
    with pytest.raises(files.OutputError, match=r"metrics\.json"):
        folder.refuse_if_used()
    write_text(Path("run/inference/own_val/report.html"), "mine")
    with pytest.raises(files.OutputError, match=r"report\.html"), folder.in_use():
        pass
    labelled()
    (name,) = d2_orient.register_dataset("kept", "data")
    with pytest.raises(files.OutputError, match=r"report\.html"):
        d2_orient.RotatedDetectionEvaluator(name, "run/inference/own_val")


@pytest.mark.parametrize("name", ["map/objects.geojson", "train/labelTxt/mine.txt"])
def test_the_demo_keeps_work_done_in_its_folder(name):
    def run():
        with demo._replacing_demo(Path("demo").resolve()):
            write_text(Path("demo/map/objects.geojson"), "{}")

    run(), run()
    file = write_text(Path("demo", name), "mine")
    with pytest.raises(files.OutputError, match=file.name):
        run()
    assert file.read_text() == "mine"


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_only_dead_processes_are_cleaned_up_after():
    def convert():
        with files.writing_folder(Path("output/copy")) as root:
            write_text(root / "half.txt", "half")
            os.kill(os.getpid(), signal.SIGSTOP)

    process = multiprocessing.get_context("fork").Process(target=convert)
    process.start()
    try:
        os.waitpid(process.pid, os.WUNTRACED)
        with RunFolder("output").in_use():
            assert [*Path("output").rglob("half.txt")]
    finally:
        process.kill()
        process.join()
    labelled()
    command("convert", "data", "--to", "dota", "--output", "output/copy")
    assert not [*Path("output").glob(".d2_orient.*")]


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_partial_result_never_replaces_a_whole_one(name, capsys):
    words = ["predict", MODEL, "in", "--output", name]
    scene(), scene("in/b.tif")
    command(*words)
    whole = contents(name)
    write_text(Path("in/b.tif"), "damaged")
    for flags in [], ["--overwrite"]:
        assert "left as it was" in refusal(capsys, *words, *flags)
    shutil.rmtree(f".{name}.done")
    assert "left as it was" in refusal(capsys, *words)
    assert contents(name) == whole


def test_a_linked_folder_that_has_gone_counts_as_unreadable(capsys):
    scene(), Path("in/more").symlink_to(scene("disk/b.tif").parent)
    command("predict", MODEL, "in", "--output", "out.csv")
    shutil.rmtree("disk")
    assert "left as it was" in refusal(capsys, "predict", MODEL, "in", "--output", "out.csv")


def test_partial_scores_go_beside_whole_ones():
    labelled()
    (name,) = d2_orient.register_dataset("rescored", "data")
    evaluator = d2_orient.RotatedDetectionEvaluator(name, "scored")
    evaluator.evaluate()
    evaluator.unreadable.append("a.png cannot be read")
    evaluator.evaluate()
    scores = (Path(folder, "scores.json").read_text() for folder in ("scored", "scored/partial"))
    assert [len(json.loads(text)["unreadable"]) for text in scores] == [0, 1]


def test_a_scene_that_never_worked_does_not_hold_up_new_ones(capsys):
    write_text(Path("in/bad.tif"), "damaged")
    for count, name in enumerate("ab", 1):
        scene(f"in/{name}_2024-05-0{count}.tif")
        assert "bad.tif" in refusal(capsys, "predict", MODEL, "in", "--output", "out.csv")
        assert len(Path("out.csv").read_text().splitlines()) == 1 + 2 * count


def vrt(name, source):
    band = (
        '<VRTRasterBand dataType="Byte" band="{0}"><SimpleSource><SourceFilename '
        'relativeToVRT="1">{1}</SourceFilename><SourceBand>{0}</SourceBand></SimpleSource>'
        "</VRTRasterBand>"
    )
    bands = "".join(band.format(number, source) for number in (1, 2, 3))
    text = f'<VRTDataset rasterXSize="128" rasterYSize="96">{bands}</VRTDataset>'
    return write_text(Path(name), text)


def counted(image):
    return len(d2_orient.predict(MODEL, image, "out.csv")[0])


def test_the_journal_sees_a_tile_change_under_nested_vrts(searches):
    before = scene("tile.tif", compress="none").stat()
    vrt("c.vrt", vrt("b.vrt", vrt("a.vrt", "tile.tif")))
    assert (counted("c.vrt"), counted("c.vrt"), len(searches)) == (2, 2, 1)
    tile = scene("tile.tif", BOXES[:1], compress="none")
    os.utime(tile, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (tile.stat().st_size, counted("c.vrt")) == (before.st_size, 1)


def test_the_journal_is_not_trusted_with_sources_that_it_cannot_see():
    vrt("a.vrt", f"/vsizip/{Path.cwd()}/tiles.zip/a.tif")
    for count in 2, 1:
        shutil.make_archive("tiles", "zip", scene(boxes=BOXES[:count]).parent)
        assert counted("a.vrt") == count


@pytest.mark.filterwarnings("ignore:Dataset has no geotransform")
def test_the_journal_sees_a_new_mask_beside_a_picture():
    image = write_image(Path("a.png"), painted(BOXES, 96, 128))
    assert counted(image) == 2
    mask = np.full((96, 128, 1), 255, np.uint8)
    mask[:, 64:] = 0
    write_geotiff(Path("a.png.msk"), mask)
    with rasterio.open("a.png.msk", "r+") as file:
        file.update_tags(**{f"INTERNAL_MASK_FLAGS_{band}": 2 for band in (1, 2, 3)})
    assert counted(image) == 1


def test_our_outputs_are_known_wherever_they_are_copied():
    scene(), labelled()
    for name in OUTPUTS:
        d2_orient.predict(MODEL, "in", name, preview="in/seen")
    command("check", "data", "--preview", "in", "--json", "c.json")
    command("convert", "data", "--to", "dota", "--output", "c")
    for name in "out.geojson", "out.gpkg", "in/seen/a.tif.png":
        shutil.copy(name, f"in/copy{Path(name).suffix}")
    assert list(find_images(["in", "in/copy.png"]).values()) == ["a.tif"]
    Image.open("in/copy.png").verify()
    own = ["in/copy.geojson", "in/copy.gpkg", "out.csv", "out/Task1_plane.txt", "c.json"]
    for file in map(Path, own):
        assert files.is_own_output(file)
        edit(file)
        assert not files.is_own_output(file)
    assert not any(map(files.is_own_output, [*contents("c"), *contents("data"), Path("absent")]))


def test_every_image_in_a_folder_is_read_or_named(capsys):
    kinds = {"b.img": "HFA", "c.NTF": "NITF", "d.bil": "EHdr", "e.dat": "ENVI", "f.gpkg": "GPKG"}
    for name, driver in kinds.items():
        rasterio.shutil.copy(scene(), f"in/{name}", driver=driver)
    command("predict", MODEL, "in", "--output", "out.csv")
    passed = capsys.readouterr().out.split("Passed over 2 files")[1].splitlines()[1:3]
    assert [Path(line).name for line in passed] == ["e.dat", "f.gpkg"]
    shutil.copy(write_image(Path("g.png"), painted(BOXES, 96, 128)), "upload")
    scenes = d2_orient.Predictor(MODEL)(["in", "in/e.dat", "in/f.gpkg", "upload"])
    assert {s.name: len(s) for s in scenes} == dict.fromkeys(["a.tif", *kinds, "upload"], 2)


@contextmanager
def files_of_at_most(size):
    """As on a full disk, writes fail."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", OUTPUTS)
def test_a_full_disk_gives_one_message_and_loses_nothing(name):
    (few,) = d2_orient.predict(MODEL, scene())
    found = PolygonDetections(*(np.repeat(column, 500, axis=0) for column in few.found))
    many = Prediction(few.image, few.name, found, few.class_names, few.georeference)
    output = Path(name).resolve()
    writer = writer_for(output, {few.image: few.name}, few.class_names)
    writer.write(output, [many])
    whole = contents(output)
    for share in 0, 0.02, 0.2, 0.4, 0.6, 0.8, 0.9, 0.99:
        size = int(share * max(map(len, whole.values())))
        with pytest.raises(files.OutputError, match=f"{name} could not be"), files_of_at_most(size):
            writer.write(output, [many])
        assert contents(output) == whole
    assert not [*Path().rglob(".d2_orient.*")]


def test_a_log_on_a_full_disk_gives_no_traceback(capsys):
    with files_of_at_most(0), logging_to("run"):
        for _ in range(2):
            predicting.logger.info("a line")
    assert capsys.readouterr().err.count("\n") == 1


def test_check_fails_without_an_object(capsys):
    labelled()
    write_text(Path("data/train/labelTxt/a.txt"), "imagesource:GoogleEarth\n")
    with pytest.raises(SystemExit, match="1"):
        command("check", "data")
    printed = capsys.readouterr()
    assert ("no object" in printed.err, "No problems" in printed.out) == (True, False)
