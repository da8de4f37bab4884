"""`d2_orient.Predictor`, and `predict` as a thin layer on it."""

import io
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import shapely
import torch
from PIL import Image

import d2_orient
from d2_orient import DataError, Predictor
from d2_orient.data.generated import write_geotiff
from d2_orient.workflows import predictor as loading


@pytest.fixture(scope="module")
def predictor(trained):
    return Predictor(trained / "model_final.pth")


@pytest.fixture
def file(generated):
    return generated / "val/images/val_000.png"


def test_every_kind_of_image_gives_the_same_objects(predictor, file, trained):
    picture = Image.open(file)
    turned = picture.transpose(Image.Transpose.ROTATE_90)
    turned.getexif()[274] = 6
    pixels, alpha = np.asarray(picture), picture.convert("RGBA")
    images = [
        file,
        str(file),
        picture,
        alpha,
        turned,
        pixels,
        np.asarray(alpha),
        np.asfortranarray(pixels),
    ]
    first, *others = predictor(images)
    assert (len(first) > 2, len(others)) == (True, 7)
    assert first.scores.min() >= predictor.score_threshold
    assert predictor.score_threshold == torch.load(trained / "model_final.pth")["score_threshold"]
    for scene in others:
        assert (scene.classes, scene.corners.tolist()) == (first.classes, first.corners.tolist())
    assert len(predictor(file.parent)) == 4
    assert predictor([]) == []


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((3, 99, 99), np.uint8), "must be .height, width, bands"),
        (np.zeros((0, 9, 3), np.uint8), "must be .height, width, bands"),
        (np.random.default_rng(0).random((9, 9, 3)), "VALUE_RANGE"),
        (np.zeros((9, 9, 5), np.uint8), "5 bands"),
        (torch.zeros(3, 9, 9), "not Tensor"),
        (None, "not NoneType"),
        ("absent.png", "absent.png cannot be read"),
    ],
)
def test_what_is_no_image_is_refused(predictor, image, message):
    with pytest.raises(DataError, match=message):
        predictor(image)


def test_classes_are_chosen_by_name(predictor, trained, file):
    names = [name for scene in predictor(file.parent) for name in scene.classes]
    ships = Predictor(trained / "model_final.pth", classes="SHIP")(file.parent)
    assert [name for scene in ships for name in scene.classes] == ["ship"] * names.count("ship")
    assert 0 < names.count("ship") < len(names)
    with pytest.raises(DataError, match=r"'boat'.*'ship'"):
        Predictor(trained / "model_final.pth", classes=["boat"])


def test_a_scene_draws_itself_and_is_a_feature_collection(predictor, file, tmp_path):
    pixels = np.asarray(Image.open(file))
    write_geotiff(tmp_path / "a.tif", pixels)
    plain, placed = predictor([pixels, tmp_path / "a.tif"])
    assert np.array_equal(plain.plot(), Image.open(io.BytesIO(placed._repr_png_())))
    assert not np.array_equal(plain.plot(), plain.from_score(1).plot())
    for scene, corners in (plain, plain.corners), (placed, placed.lon_lat):
        features = scene.__geo_interface__["features"]
        assert [feature["properties"]["class"] for feature in features] == scene.classes
        centres = [shapely.geometry.shape(f["geometry"]).centroid.coords[0] for f in features]
        np.testing.assert_allclose(centres, corners.mean(1), rtol=1e-5)


def test_threads_may_share_a_predictor(predictor, file):
    files = sorted(file.parent.iterdir()) * 3
    with ThreadPoolExecutor(4) as pool:
        together = [scene.scores.tolist() for (scene,) in pool.map(predictor, files)]
    assert together == [scene.scores.tolist() for scene in predictor(files)]


def test_predict_loads_a_model_again_only_when_it_has_changed(trained, file, tmp_path, monkeypatch):
    model, loads, load = tmp_path / "model.pth", [], loading.load_model
    monkeypatch.setattr(loading, "load_model", lambda *args: loads.append(args) or load(*args))
    for expected in 1, 2:
        shutil.copy(trained / "model_final.pth", model)
        for image in Image.open(file), np.asarray(Image.open(file)):
            (scene,) = d2_orient.predict(model, image, tmp_path / "a.csv", preview=tmp_path / "p")
        assert len(loads) == expected
    assert (tmp_path / "a.csv").read_text().count("image_0,") == len(scene) > 0
    assert (tmp_path / "p/image_0.png").exists()
