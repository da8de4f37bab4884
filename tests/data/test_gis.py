import random

import numpy as np
import pytest
import shapely
from detectron2.engine import DefaultPredictor
from helpers import mutated, write_image, write_text
from oracles import corners
from tool_samples import write_layer

import d2_orient
from d2_orient import DataError, checkpoint
from d2_orient.data.formats import Options, read_dataset
from d2_orient.data.generated import generate_scene, write_geotiff
from d2_orient.workflows.train import train

QUAD = corners((60, 50, 40, 10, 30))


@pytest.mark.parametrize(
    ("name", "crs"),
    [("a.geojson", "EPSG:4326"), ("a.gpkg", "EPSG:3857"), ("all.shp", "EPSG:32632")],
)
def test_polygons_in_any_crs_land_on_their_pixels(tmp_path, name, crs):
    write_geotiff(tmp_path / "a.tif", np.zeros((100, 120, 1), np.uint8))
    write_layer(tmp_path / name, [QUAD, QUAD + 900], crs, Class=["ship", "ship"], note=["x", "y"])
    dataset = read_dataset(tmp_path)
    (quad,) = dataset.splits["train"][0].quads
    assert shapely.hausdorff_distance(shapely.Polygon(quad), shapely.Polygon(QUAD)) < 0.01
    assert dataset.classes == ("ship",)
    (problem,) = dataset.problems
    assert problem.kind == "polygon on no raster that its file labels, left out"


def test_the_class_field_is_never_guessed(tmp_path):
    write_geotiff(tmp_path / "a.tif", np.zeros((100, 120, 1), np.uint8))
    write_layer(tmp_path / "a.gpkg", [QUAD], kind=["barge"], owner=["port"])
    with pytest.raises(DataError, match=r"kind, owner.*--class-field"):
        read_dataset(tmp_path)
    assert read_dataset(tmp_path, options=Options(class_field="Kind")).classes == ("barge",)


def deepened(rgb):
    """Four 16-bit bands."""
    return (np.dstack([rgb, 255 - rgb[..., 1]]) * np.array([9, 14, 20, 30]) + 3000).astype(
        np.uint16
    )


def test_four_deep_bands_from_training_to_the_map(tmp_path):
    for number in range(16):
        pixels, labels = generate_scene(np.random.default_rng(number), 256)
        path = tmp_path / "deep" / ("train" if number < 12 else "val") / f"{number}.tif"
        write_geotiff(path, deepened(pixels))
        quads, names = [label.outline for label in labels], [label.name for label in labels]
        write_layer(path.with_suffix(".gpkg"), quads, "EPSG:4326", label=names)
    opts = ["ORIENT.BACKBONE.PRETRAINED", False, "SEED", 0, "SOLVER.MAX_ITER", 300]
    opts += ["ORIENT.AUGMENT.CROP", 128, "SOLVER.IMS_PER_BATCH", 6, "SOLVER.BASE_LR", 0.005]
    results = train("surround_nano", [*opts, "OUTPUT_DIR", tmp_path], data=tmp_path / "deep")
    assert results["deep_val"]["bbox"]["AP50_voc12"] >= 80
    stored = checkpoint.read(model := tmp_path / "model_final.pth")
    assert (len(stored["bands"]), min(stored["pixel_mean"]) > 3000) == (4, True)
    assert stored["config"]["ORIENT.INPUT.RESOLUTION"] == pytest.approx(0.5, rel=1e-3)

    # The same ground, in pixels that are a half by a third as large.
    finer = deepened(pixels).repeat(2, 1).repeat(3, 0)
    write_geotiff(tmp_path / "finer.tif", finer, (0.25, 0, 500_000, 0, -0.5 / 3, 6_000_000))
    plain, resampled = d2_orient.predict(model, [path, tmp_path / "finer.tif"])
    a, b = (shapely.polygons(scene.map_corners) for scene in (plain, resampled))
    assert len(a) == pytest.approx(len(b), abs=1)
    assert len(a) > 2
    assert np.median(shapely.hausdorff_distance(a[:, None], b).min(1)) < 0.2  # metres

    instances = DefaultPredictor(d2_orient.load_config(weights=model))(deepened(pixels))[
        "instances"
    ]
    assert instances.scores[: len(a)].tolist() == pytest.approx(plain.scores, abs=1e-4)


def test_background_quicklooks_and_damage(tmp_path):
    for name in "a", "sea", "torn":
        write_geotiff(tmp_path / f"{name}.tif", np.zeros((100, 120, 1), np.uint8))
        write_layer(tmp_path / f"{name}.geojson", [QUAD])
    write_text(tmp_path / "sea.geojson", '{"type": "FeatureCollection", "features": []}')
    write_text(tmp_path / "torn.tif", "II")
    write_image(tmp_path / "a.jpg")
    dataset = read_dataset(tmp_path)
    found = [(scene.name, len(scene.quads), bool(scene.damage)) for scene in dataset.scenes]
    assert found == [("a", 1, False), ("sea", 0, False), ("torn", 0, True)]
    assert sorted(problem.file.name for problem in dataset.problems) == ["a.jpg", "torn.geojson"]


def test_fuzzed_layers_give_only_clear_errors(tmp_path):
    write_geotiff(tmp_path / "a.tif", np.zeros((100, 120, 1), np.uint8))
    write_layer(path := tmp_path / "a.geojson", [QUAD, QUAD + 9], "EPSG:4326", label=["a", "b"])
    text, rng, messages = path.read_text(), random.Random(0), []
    for _ in range(150):
        write_text(path, mutated(text, rng))
        try:
            read_dataset(tmp_path)
        except DataError as error:
            messages.append(str(error))
    assert messages
    assert all("a.geojson" in message for message in messages)
