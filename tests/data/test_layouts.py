"""Every label file under a folder is read into the split that its path names, or is named."""

import json
import random
from collections import Counter

import numpy as np
import pytest
from helpers import write_image, write_text
from rasterio.crs import CRS
from tool_samples import fair1m, label_studio, soda_a, write_layer

from d2_orient import DataError
from d2_orient.data.formats import read_dataset, survey_dataset
from d2_orient.data.generated import write_geotiff
from d2_orient.data.rasters import open_raster
from d2_orient.data.summary import summarise
from d2_orient.evaluation.drawing import draw_scene, save_picture

PIXELS = np.zeros((100, 120, 3), np.uint8)


def points(x):
    """Each object is known by the x of its first corner."""
    return [[x, 10], [x + 9, 14], [x + 7, 19], [x - 2, 15]]


def flat(x):
    return [value for point in points(x) for value in point]


def dota(x, name="ship"):
    return f"{' '.join(map(str, flat(x)))} {name} 0\n"


def yolo(x, index=0):
    return f"{index} {' '.join(f'{a / 120} {b / 100}' for a, b in points(x))}\n"


def voc(x):
    tags = "".join(f"<x{i}>{a}</x{i}><y{i}>{b}</y{i}>" for i, (a, b) in enumerate(points(x), 1))
    return f"<annotation><object><name>ship</name><polygon>{tags}</polygon></object></annotation>"


def coco(objects):
    """`objects` has an x for each image's path."""
    images = [{"id": x, "file_name": path} for path, x in objects.items()]
    records = [
        {"image_id": x, "category_id": 1, "segmentation": [flat(x)]} for x in objects.values()
    ]
    categories = [{"id": 1, "name": "ship"}]
    return json.dumps({"images": images, "annotations": records, "categories": categories})


def cvat(objects):
    images = "".join(
        f'<image name="{path}"><polygon label="ship" '
        f'points="{";".join(f"{a},{b}" for a, b in points(x))}"/></image>'
        for path, x in objects.items()
    )
    return f"<annotations>{images}</annotations>"


def tasks(objects):
    shapes = {
        path: {"points": [[a / 1.2, b] for a, b in points(x)], "polygonlabels": ["ship"]}
        for path, x in objects.items()
    }
    return json.dumps([json.loads(label_studio(s, image=path))[0] for path, s in shapes.items()])


def lay_out(root, files):
    """Each value is a file's text. For an image it is None."""
    for name, text in files.items():
        if text is None:
            (write_geotiff if name.endswith(".tif") else write_image)(root / name, PIXELS)
        else:
            write_text(root / name, text)
    return root


def objects_of(dataset, root):
    """The split, image and x of every object."""
    return sorted(
        (split, scene.image.relative_to(root).as_posix(), round(quad[:, 0].min()) + 2)
        for split, scenes in dataset.splits.items()
        for scene in scenes
        for quad in scene.without_ignored().quads
    )


def by_split(root):
    found = {}
    for split, _, x in objects_of(read_dataset(root), root):
        found.setdefault(split, set()).add(x)
    return found


def reported(root):
    return {p.file.relative_to(root).as_posix() for p in read_dataset(root).problems}


# The usual name of each format's label folder, its suffix, and what writes a file.
ONE_AN_IMAGE = {
    "dota": ("labelTxt", ".txt", dota),
    "yolo": ("labels", ".txt", yolo),
    "voc": ("Annotations", ".xml", voc),
    "fair1m": ("labelXml", ".xml", lambda x: fair1m(("ship", points(x)))),
    "labelme": (
        "json",
        ".json",
        lambda x: json.dumps({"shapes": [{"label": "s", "points": points(x)}]}),
    ),
    "soda-a": ("Annotations", ".json", lambda x: soda_a(["ship"], (0, flat(x)))),
}
ONE_FOR_MANY = {"coco": (".json", coco), "cvat": (".xml", cvat), "label-studio": (".json", tasks)}
PARTS = {
    **dict.fromkeys(
        ("train", "Training", "train_extra", "train/site A", "batch1", "batch2"), "train"
    ),
    **dict.fromkeys(("val", "valid", "valset", "siteB/val", "val2017"), "val"),
    **dict.fromkeys(("test", "test/inshore", "test/offshore", "test-dev"), "test"),
}
ARRANGEMENTS = [
    ("{part}/images", "{part}/{labels}"),
    ("images/{part}", "{labels}/{part}"),
    ("{part}", "{part}"),
    ("export/{part}/JPEGImages", "export/{part}/{labels}"),
    ("{part}/pics", "{part}/marks"),
]


def scatter(rng, name):
    """Files in a random layout, and for each object its label file, split and any image."""
    image_folder, label_folder = rng.choice(ARRANGEMENTS)
    parts = {part.lower().replace("training", "train"): part for part in rng.sample([*PARTS], 4)}
    files, objects, numbers = {"README.txt": "Ships, labelled in 2024.\n"}, {}, iter(range(5, 99))
    for part in parts.values():
        images, listed = image_folder.format(part=part), {}
        labels = label_folder.format(part=part, labels=ONE_AN_IMAGE.get(name, ["annotations"])[0])
        # All parts draw on the same few names, and some of their images are missing.
        for index, stem in enumerate(rng.sample(["0001", "0002", "a.b", "Port 3"], 3)):
            x, image = next(numbers), f"{images}/{stem}{rng.choice(['.png', '.JPG'])}"
            if index == 0 or rng.random() < 0.8:
                files[image] = None
            if name in ONE_AN_IMAGE:
                _, suffix, text = ONE_AN_IMAGE[name]
                files[source := f"{labels}/{stem}{suffix}"] = text(x)
            else:
                suffix, text = ONE_FOR_MANY[name]
                listed[rng.choice([image, image.rpartition("/")[2]])] = x
                files[source := f"{labels}/export{suffix}"] = text(listed)
            objects[x] = source, PARTS[part], image if image in files else None
    # One more file, in another format or in one that is not read at all.
    _, suffix, text = ONE_AN_IMAGE[rng.choice([other for other in ONE_AN_IMAGE if other != name])]
    suffix, text = rng.choice([(suffix, text(100)), (".csv", "image,x1,y1\n"), (".kml", "<kml/>")])
    files[f"stray/z{suffix}"], objects[100] = text, (f"stray/z{suffix}", "train", None)
    return files, objects


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("name", [*ONE_AN_IMAGE, *ONE_FOR_MANY])
def test_each_object_is_read_once_or_its_file_is_reported(tmp_path, name, seed):
    files, objects = scatter(random.Random(f"{name} {seed}"), name)
    dataset = read_dataset(lay_out(tmp_path, files))
    expected = [(split, image, x) for x, (_, split, image) in objects.items() if image]
    assert objects_of(dataset, tmp_path) == sorted(expected)
    named = {problem.file for problem in dataset.problems} - {tmp_path}
    assert named == {tmp_path / source for source, _, image in objects.values() if not image}


@pytest.mark.parametrize("copies", ["trainset_reclabelTxt", "labelTxt/Task2_gt", "labelTxt_old"])
@pytest.mark.parametrize("with_images", [False, True])
def test_copies_of_dotas_labels_are_passed_over(tmp_path, copies, with_images):
    files = {"labelTxt/P1.txt": dota(10), f"{copies}/P1.txt": dota(20)}
    dataset = read_dataset(
        lay_out(tmp_path, files | ({"images/P1.png": None} if with_images else {}))
    )
    assert [x for _, _, x in objects_of(dataset, tmp_path)] == [10]
    assert [(p.file, "passed over" in p.kind) for p in dataset.problems] == [
        (tmp_path / copies / "P1.txt", True)
    ]


def test_a_folder_of_all_is_not_read_twice(tmp_path):
    for part, x in ("all", 10), ("inshore", 10), ("offshore", 20):
        lay_out(tmp_path / "test" / part, {"images/a.png": None, "labelTxt/a.txt": dota(x)})
    assert Counter(x for _, _, x in objects_of(read_dataset(tmp_path), tmp_path)) == {10: 1, 20: 1}
    assert reported(tmp_path) == {"test/all/labelTxt/a.txt"}


def test_infrared_twins_keep_their_own_labels(tmp_path):
    for ending, x in ("", 10), ("r", 20):
        lay_out(tmp_path, {f"valimg{ending}/1.png": None, f"vallabel{ending}/1.xml": voc(x)})
    found = objects_of(read_dataset(tmp_path), tmp_path)
    assert found == [("val", "valimg/1.png", 10), ("val", "valimgr/1.png", 20)]


@pytest.mark.parametrize("folder", ["", "ImageSets/", "splits/"])
def test_lists_split_any_format(tmp_path, folder):
    for name, x in ("a", 10), ("b", 20), ("c", 30):
        lay_out(tmp_path, {f"images/{name}.png": None, f"labelTxt/{name}.txt": dota(x)})
    lay_out(tmp_path, {f"{folder}train.txt": "a\n", f"{folder}val.txt": "./images/b.png\n"})
    assert by_split(tmp_path) == {"train": {10}, "val": {20}}
    assert reported(tmp_path) == {"labelTxt/c.txt"}


def test_each_voc_folder_follows_its_own_lists(tmp_path):
    for year, split, x in (2007, "val", 10), (2012, "train", 20):
        files = {"JPEGImages/a.jpg": None, "SegmentationClass/a.png": None}
        files |= {"Annotations/a.xml": voc(x), f"ImageSets/Main/{split}.txt": "a"}
        lay_out(tmp_path / f"VOC{year}", files)
    assert (by_split(tmp_path), reported(tmp_path)) == ({"val": {10}, "train": {20}}, set())


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        (["train", "val"], ["train", "val"]),
        (["harbour", "harbourVal_2"], ["train", "val"]),
        (["test_1", "test_2"], ["train", "train"]),
        (["valley", "contest"], ["train", "train"]),
        (["train/test_site/a", "train_test_split/b"], ["train", "train"]),
    ],
)
def test_words_that_name_a_split(tmp_path, names, splits):
    for name, x in zip(names, (10, 20), strict=True):
        lay_out(tmp_path, {f"{name}.png": None, f"{name}.txt": dota(x)})
    found = objects_of(read_dataset(tmp_path), tmp_path)
    assert {x: split for split, _, x in found} == dict(zip((10, 20), splits, strict=True))


@pytest.mark.parametrize(
    ("train", "val"), [("images", "val/images"), ("images", "images/val"), ("a/img", "b/a/img")]
)
def test_yolos_paths_are_whole_paths(tmp_path, train, val):
    for folder, name, x in (train, "a", 10), (val, "b", 20):
        labels = folder.replace("images", "labels")
        lay_out(tmp_path, {f"{folder}/{name}.png": None, f"{labels}/{name}.txt": yolo(x)})
    write_text(tmp_path / "data.yaml", f"path: /gone\ntrain: {train}\nval: {val}\nnames: [ship]")
    assert (by_split(tmp_path), reported(tmp_path)) == ({"train": {10}, "val": {20}}, set())


@pytest.mark.parametrize(
    ("file", "form"),
    [("classes.txt", "{}\n{}"), ("labels/classes.txt", "{}\n{}"), ("data.yaml", "names: [{}, {}]")],
)
def test_each_yolo_folder_has_its_own_names(tmp_path, file, form):
    for folder, names in ("one", ("ship", "car")), ("two", ("car", "plane")):
        files = {"images/a.png": None, "labels/a.txt": yolo(10), file: form.format(*names)}
        lay_out(tmp_path / folder, files)
    dataset = read_dataset(tmp_path)
    assert [dataset.classes[scene.classes[0]] for scene in dataset.scenes] == ["ship", "car"]
    lay_out(tmp_path / "three", {"images/a.png": None, "labels/a.txt": yolo(10)})
    with pytest.raises(DataError, match=r"three/labels/a\.txt: its classes may be those of"):
        read_dataset(tmp_path)


def test_an_image_whose_labels_are_unread_is_no_background(tmp_path):
    files = dict.fromkeys(["a.png", "b.png", "c.png", "sea.png", "raw/new.png"])
    lay_out(tmp_path, files | {"a.txt": yolo(10), "b.txt": yolo(20), "c.xml": voc(30)})
    assert [scene.name for scene in read_dataset(tmp_path).scenes] == ["a", "b", "sea"]
    assert "c.xml" in reported(tmp_path)


def test_a_stray_file_does_not_decide_the_format(tmp_path):
    for name in "abc":
        lay_out(tmp_path, {f"{name}.png": None, f"{name}.xml": voc(10)})
    write_text(tmp_path / "a.txt", yolo(20))
    assert (read_dataset(tmp_path).format, reported(tmp_path)) == ("VOC XML", {"a.txt"})


@pytest.mark.parametrize(
    ("listed", "images"),
    [
        (["siteA/1.jpg", "siteB/2.png"], ["siteB/1.png", "siteB/2.png"]),
        (["siteA/1.png", "siteB/2.png"], ["siteB/1.png", "siteB/2.png"]),
        (["siteA/1.png", "siteA/2.png"], ["siteB/1.png", "siteA/2.png"]),
        (["siteA/1.jpg", "2.png"], ["siteB/1.png", "2.png"]),
        (["siteA/1.png", "siteB/1.png"], ["siteB/1.png"]),
    ],
)
def test_labels_of_a_missing_image_land_on_no_other(tmp_path, listed, images):
    lay_out(
        tmp_path,
        dict.fromkeys(images) | {"all.json": coco(dict(zip(listed, (10, 20), strict=True)))},
    )
    assert objects_of(read_dataset(tmp_path), tmp_path) == [("train", listed[1], 20)]
    assert "all.json" in reported(tmp_path)


def test_the_whole_beside_its_splits_is_passed_over(tmp_path):
    train, val = {"a.png": 10}, {"b.png": 20}
    files = {"train.json": coco(train), "val.json": coco(val), "all.json": coco(train | val)}
    lay_out(tmp_path, dict.fromkeys(train | val) | files)
    assert (by_split(tmp_path), reported(tmp_path)) == ({"train": {10}, "val": {20}}, {"all.json"})


@pytest.mark.parametrize(
    ("rasters", "layers"),
    [
        (["train.tif", "val.tif"], ["train.gpkg", "val.gpkg"]),
        (["port_train.tif", "port_val.tif"], ["port_train.shp", "port_val_labels.shp"]),
        (["train/a.tif", "val/a.tif"], ["train.gpkg", "labels/val.geojson"]),
        (["train/2020/a.tif", "val/2021/a.tif"], ["2020.gpkg", "2021/labels.gpkg"]),
        (["a.tif", "a.tif"], ["train.gpkg", "val.gpkg"]),
        (["a.tif", "a.tif"], ["labels.gpkg:train", "labels.gpkg:val"]),
    ],
)
def test_gis_splits_on_the_same_ground(tmp_path, rasters, layers):
    lay_out(tmp_path, dict.fromkeys(rasters))
    for name, x in zip(layers, (10, 50), strict=True):
        file, _, layer = name.partition(":")
        write_layer(tmp_path / file, [points(x)], layer=layer or None)
    dataset = read_dataset(tmp_path)
    assert objects_of(dataset, tmp_path) == [("train", rasters[0], 10), ("val", rasters[1], 50)]
    assert (dataset.classes, dataset.problems, summarise(dataset)["objects"]) == (
        ("object",),
        [],
        2,
    )
    if rasters[0] == rasters[1]:  # the other split's object is no background
        assert dataset.splits["train"][0].difficult.tolist() == [0, 3]


def test_our_own_pictures_are_no_images(tmp_path):
    lay_out(tmp_path, {"a.png": None, "a.txt": yolo(10), "classes.txt": "ship"})
    (scene,) = read_dataset(tmp_path).scenes
    save_picture(tmp_path / "train_a.png", draw_scene(open_raster(scene.image), scene, ["ship"]))
    dataset = read_dataset(tmp_path)
    assert ([scene.name for scene in dataset.scenes], dataset.problems) == (["a"], [])


def test_labels_in_no_known_format_are_named(tmp_path):
    lay_out(tmp_path, {"a.png": None, "boxes.csv": "image,xmin,ymin\n"})
    with pytest.raises(DataError, match=r"passed over, such as .*boxes\.csv"):
        survey_dataset(tmp_path)


def test_only_the_folders_of_programs_are_hidden(tmp_path):
    for folder, x in ("__extra", 10), ("__MACOSX", 20), (".cache", 30):
        lay_out(tmp_path / folder, {"a.png": None, "a.txt": dota(x)})
    assert by_split(tmp_path) == {"train": {10}}


def test_a_second_yaml_file_is_named(tmp_path):
    files = {"a.png": None, "a.txt": yolo(10), "data.yaml": "names: [a]", "b.yaml": "names: [b]"}
    assert read_dataset(lay_out(tmp_path, files)).classes == ("a",)
    assert reported(tmp_path) == {"b.yaml"}


def test_sidecars_are_found_in_a_full_folder(tmp_path):
    files = {f"{number}.png": None for number in range(60)}
    files["7.pgw"] = "0.5\n0\n0\n-0.5\n500000.25\n5999999.75\n"
    lay_out(tmp_path, files | {"7.prj": CRS.from_epsg(32631).to_wkt()})
    write_layer(tmp_path / "labels.gpkg", [points(10)])
    assert objects_of(read_dataset(tmp_path), tmp_path) == [("train", "7.png", 10)]
