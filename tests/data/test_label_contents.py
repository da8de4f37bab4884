"""What a label says is used or reported."""

import json

import numpy as np
import pytest
import shapely
from helpers import command, painted, write_image, write_text
from oracles import corners, shape, shape_iou
from tool_samples import (
    BOX,
    FLAT,
    POINTS,
    coco,
    cvat,
    label_studio,
    labelme,
    per_cent_rectangle,
    soda_a,
    voc,
    write_layer,
)

import d2_orient
from d2_orient import DataError, register_dataset
from d2_orient.data.catalog import model_classes
from d2_orient.data.classes import class_key
from d2_orient.data.formats import read_dataset
from d2_orient.data.generated import write_geotiff
from d2_orient.data.summary import summarise

LINE = "10 20 50 20 50 30 10 30"
BNDBOX = "<bndbox><xmin>10</xmin><ymin>20</ymin><xmax>50</xmax><ymax>30</ymax>{}</bndbox>"


def read(root, files, pixels=None):
    write_image(root / "a.png", pixels)
    for name, text in files.items():
        write_text(root / name, text)
    return read_dataset(root)


def names_and_flags(dataset):
    return [(dataset.classes[index], flag) for _, index, flag in dataset.scenes[0].objects()]


@pytest.mark.parametrize(
    ("endings", "expected"),
    [
        (["Boeing 737", "Boeing 747"], [("Boeing 737", 0), ("Boeing 747", 0)]),
        (
            ["Boeing 737 1", "Boeing 737", "Boeing"],
            [("Boeing 737", 1), ("Boeing 737", 0), ("Boeing", 0)],
        ),
        (["Type 1", "Type 052", "ship 1"], [("Type 1", 0), ("Type 052", 0), ("ship", 1)]),
        (["Boeing 737 MAX 8 1"], [("Boeing 737 MAX 8", 1)]),
        (["ship 0", "ship 3"], [("ship", 0), ("ship", 2)]),
        (["7 0", "7 1"], [("7", 0), ("7", 1)]),
    ],
)
def test_numbers_in_dotas_class_names(tmp_path, endings, expected):
    dataset = read(tmp_path, {"labelTxt/a.txt": "".join(f"{LINE} {end}\n" for end in endings)})
    assert names_and_flags(dataset) == expected
    assert any("above 2" in p.kind for p in dataset.problems) == ("ship 3" in endings)


def test_a_declared_class_may_end_in_what_looks_like_a_flag(tmp_path):
    files = {"a.txt": f"{LINE} Zone 1\n{LINE} Zone 2 1", "classes.txt": "Zone 1\nZone 2"}
    assert names_and_flags(read(tmp_path, files)) == [("Zone 1", 0), ("Zone 2", 1)]


def test_an_angle_after_dotas_class_is_refused(tmp_path):
    with pytest.raises(DataError, match=r"a\.txt:1: expected"):
        read(tmp_path, {"a.txt": f"{LINE} ship 30.5 0"})


def test_spellings_of_a_class(tmp_path):
    spellings = ["storage_tank", "storage-tank", "Storage Tank", "storagetank"]
    assert len({class_key(name) for name in [*spellings, "1-1", "11", "-11"]}) == 4
    dataset = read(tmp_path / "all", {"a.txt": "".join(f"{LINE} {name}\n" for name in spellings)})
    assert dataset.classes == ("storage_tank",)
    read(tmp_path / "one", {"a.txt": f"{LINE} storage-tank"})
    names = [*register_dataset("all", tmp_path / "all"), *register_dataset("one", tmp_path / "one")]
    assert model_classes(d2_orient.load_config("soba_nano", opts=["DATASETS.TRAIN", names])) == (
        "storage_tank",
    )


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("a.xml", voc(BNDBOX.format("") + "<angle>30</angle>")),
        ("a.xml", voc(BNDBOX.format("<theta>0.5</theta>"))),
        ("a.xml", voc(BNDBOX.format("") + "<extra><angle>30</angle></extra>")),
        ("a.xml", voc(BNDBOX.format("").replace("<bndbox>", '<bndbox angle="30">'))),
        ("all.xml", cvat('<box label="oil tanker" xtl="1" ytl="2" xbr="50" ybr="30" angle="9"/>')),
        ("all.json", coco(bbox=[10, 20, 40, 10], extra={"pose": {"phi": 0.5}})),
        ("all.json", coco(bbox=[10, 20, 40, 10], tags=[{"name": "angle", "value": 30}])),
        ("a.json", labelme("rectangle", [[10, 20], [50, 30]], direction=0.5)),
        ("all.json", coco(bbox=[10, 20, 40, 10], rotationAngle=30)),
        ("all.json", coco(bbox=[10, 20, 40, 10], rbox=[30, 25, 40, 10, 0.5])),
        ("all.json", coco(segmentation=[[10, 20, 50, 20, 50, 30, 10, 30]], rotation=30)),
        (
            "all.xml",
            cvat(
                '<box label="oil tanker" xtl="10" ytl="20" xbr="50" ybr="30">'
                '<attribute name="Heading">45</attribute></box>'
            ),
        ),
    ],
)
def test_an_unused_angle_is_reported(tmp_path, file, text):
    problems = read(tmp_path, {file: text}).problems
    assert [p.file.name for p in problems if "looks like an angle" in p.kind] == [file]


def test_the_centre_form_beside_ssdds_corners_is_no_unused_angle(tmp_path):
    tags = (f"{axis}{number}" for number in range(1, 5) for axis in "xy")
    box = "".join(f"<{tag}>{value}</{tag}>" for tag, value in zip(tags, LINE.split(), strict=True))
    text = voc(f"<rotated_bndbox><rotated_bbox_cx>30</rotated_bbox_cx>{box}</rotated_bndbox>")
    assert read(tmp_path, {"a.xml": text}).problems == []


@pytest.mark.parametrize(
    ("size", "scale"), [((240, 200), 0.5), ((60, 50), 2), ((361, 300), 1 / 3), ((100, 120), None)]
)
def test_labels_for_another_size(tmp_path, size, scale):
    files = {"a.xml": voc(BNDBOX.format(""), size)}
    if scale is None:
        with pytest.raises(DataError, match=r"a\.xml: .* 100 x 120 px, but it has 120 x 100"):
            read(tmp_path, files)
    else:
        (quad,) = read(tmp_path, files).scenes[0].quads
        bounds = np.multiply([10, 20, 50, 30], scale)
        assert [*quad.min(0), *quad.max(0)] == pytest.approx(bounds, abs=0.1)


@pytest.mark.parametrize("is_painted", [False, True])
def test_counter_clockwise_angles_stay(tmp_path, is_painted):
    boxes = [BOX, (30, 25, 36, 8, 40)]
    contents = json.loads(coco(bbox=BOX))
    contents["annotations"].append(contents["annotations"][0] | {"bbox": boxes[1]})
    pixels = painted(boxes if is_painted else [], 100, 120)
    dataset = read(tmp_path, {"all.json": json.dumps(contents)}, pixels)
    assert shape_iou(shapely.Polygon(dataset.scenes[0].quads[0]), shape(BOX)) > 0.999
    assert [p.kind[:26] for p in dataset.problems] == ["sign of the angles assumed"] * (
        not is_painted
    )


def test_real_crowds_stay_crowds(tmp_path):
    contents = json.loads(coco(segmentation=[FLAT], iscrowd=0))
    mask = {"size": [100, 120], "counts": [1000, 5000, 6000]}
    contents["annotations"].append(
        contents["annotations"][0] | {"segmentation": mask, "iscrowd": 1}
    )
    assert read(tmp_path, {"all.json": json.dumps(contents)}).scenes[0].difficult.tolist() == [0, 2]


def test_soda_as_ignored_regions_are_no_objects(tmp_path):
    region = corners((20, 20, 20, 20, 0)).ravel().tolist()
    dataset = read(tmp_path / "in", {"a.json": soda_a(["ship", "ignore"], (0, FLAT), (1, region))})
    assert (dataset.classes, dataset.scenes[0].difficult.tolist()) == (("ship",), [0, 3])
    assert summarise(dataset)["objects"] == 1
    command("convert", tmp_path / "in", "--to", "dota", "--output", tmp_path / "out")
    assert read_dataset(tmp_path / "out").scenes[0].difficult.tolist() == [0]


def test_label_studios_tasks(tmp_path):
    ellipse = {"x": 50, "y": 50, "radiusX": 50 / 3, "radiusY": 5, "rotation": 30}
    (task,) = json.loads(label_studio(ellipse | {"ellipselabels": ["ship"]}, {"x": 5, "y": 5}))
    (draft,) = json.loads(label_studio(per_cent_rectangle((9, 9, 9, 9, 0), "car")))
    task["annotations"] = [*draft["annotations"], *task["annotations"]]
    task["annotations"].append(draft["annotations"][0] | {"was_cancelled": True})
    write_image(tmp_path / "new.png")
    untouched = {"id": 2, "annotations": [], "data": {"photo": "new.png"}}
    dataset = read(tmp_path, {"p.json": json.dumps([task, untouched])})
    (scene,) = dataset.scenes
    assert dataset.classes == ("ship",)
    assert shape_iou(shapely.Polygon(scene.quads[0]), shape(BOX)) > 0.999
    assert [p.kind.split()[0] for p in dataset.problems] == ["task", "image", "shape"]


def test_keypoints_are_known_without_a_yaml_file(tmp_path):
    dataset = read(tmp_path, {"a.txt": "0 0.25 0.25 0.5 0.1 0.1 0.2 2 0.4 0.3 1"})
    assert np.ptp(dataset.scenes[0].quads[0], axis=0) == pytest.approx([60, 10])


@pytest.mark.parametrize(
    ("fields", "classes"),
    [
        ({"name": ["ship", "car"]}, ("car", "ship")),
        ({"name": ["Sea Cat", "Old Tom"], "type_id": [3, 4]}, ("3", "4")),
        ({"name": ["ship", "car"], "class_id": [3, 4]}, ("car", "ship")),
        ({"id": ["way/1", "way/2"], "area": [1.5, 2.5]}, ("object",)),
        ({"name": ["ship 1", "ship 2"]}, None),
    ],
)
def test_the_attribute_that_holds_the_class(tmp_path, fields, classes):
    write_geotiff(tmp_path / "a.tif", np.zeros((100, 120, 1), np.uint8))
    write_layer(tmp_path / "a.gpkg", [POINTS, np.add(POINTS, 20)], **fields)
    if classes:
        assert read_dataset(tmp_path).classes == classes
    else:
        with pytest.raises(DataError, match="--class-field"):
            read_dataset(tmp_path)


def test_a_cut_object_does_not_cost_ultralytics_the_image(tmp_path, capsys):
    read(tmp_path / "in", {"a.txt": f"{LINE} ship 0\n110 0 150 0 150 9 110 9 ship 2"})
    command("convert", tmp_path / "in", "--to", "yolo", "--output", tmp_path / "out")
    assert "1 objects with 'difficult' 2" in capsys.readouterr().out
    assert len(read_dataset(tmp_path / "out").scenes[0].quads) == 1


def test_ids_that_a_table_wrote_with_a_point(tmp_path):
    contents = json.loads(coco(segmentation=[FLAT]))
    for key in "image_id", "category_id":
        contents["annotations"][0][key] = float(contents["annotations"][0][key])
    assert names_and_flags(read(tmp_path, {"all.json": json.dumps(contents)})) == [
        ("oil tanker", 0)
    ]


def test_a_feature_that_gdal_would_skip_is_refused(tmp_path):
    write_geotiff(tmp_path / "a.tif", np.zeros((100, 120, 1), np.uint8))
    write_layer(path := tmp_path / "a.geojson", [POINTS, np.add(POINTS, 20)])
    path.write_text(path.read_text().replace('"Feature"', '"feature"', 1))
    with pytest.raises(DataError, match=r'a\.geojson:\d+: feature 1 needs "type": "Feature"'):
        read_dataset(tmp_path)
