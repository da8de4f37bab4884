"""Small data sets, shaped as real tools and benchmarks save them, with their right values.

Each is generated here. The same values hold for the folder of that name among the real samples.
"""

import json
from typing import NamedTuple

import numpy as np
import pytest
import shapely
from helpers import painted, write_image, write_text
from oracles import corners, shape, shape_iou
from rasterio.crs import CRS
from tool_samples import fair1m, label_studio, per_cent_rectangle, soda_a, write_layer

from d2_orient import DataError
from d2_orient.data.formats import read_dataset
from d2_orient.data.generated import write_geotiff

SIZE = (160, 120)
LONG, SHORT = BOTH = (50, 40, 60, 16, -30), (115, 85, 44, 12, 50)
LEVEL_LONG, LEVEL_SHORT = (*LONG[:4], 0), (*SHORT[:4], 0)
QUADS = [corners(box) for box in BOTH]
SHIPS, SHIP_AND_CAR = [("ship", LONG), ("ship", SHORT)], [("ship", LONG), ("car", SHORT)]
IMAGE = None  # stands for a picture of both objects among a case's files


def flat(box):
    return corners(box).ravel().tolist()


def dota(*objects):
    return "".join(f"{' '.join(map(str, flat(box)))} {name} 0\n" for name, box in objects)


def yolo(index, box, *more):
    return " ".join(map(str, (index, *(corners(box) / SIZE).ravel(), *more))) + "\n"


def coco(*annotations, names=("ship",), file="a.png"):
    records = [{"id": i, "image_id": 1, "category_id": 0} | a for i, a in enumerate(annotations)]
    images = [{"id": 1, "file_name": file, "width": SIZE[0], "height": SIZE[1]}]
    categories = [{"id": i, "name": name} for i, name in enumerate(names)]
    return json.dumps({"images": images, "categories": categories, "annotations": records})


def clockwise_boxes(segmentation):
    return coco(*({"segmentation": segmentation, "bbox": [*b[:4], -b[4]]} for b in BOTH))


def cvat_mask(box):
    column_first = np.r_[0, painted([box], SIZE[1], SIZE[0])[..., 0].T.ravel() > 0, 2]
    counts = np.diff(np.r_[0, np.flatnonzero(np.diff(column_first))]).tolist()
    mask = {"counts": counts, "size": SIZE[::-1]}
    return {"iscrowd": 1, "segmentation": mask, "attributes": {"occluded": False}}


def voc(*objects):
    items = "".join(f"<object><name>{name}</name>{xml}</object>" for name, xml in objects)
    return f"<annotation>{items}</annotation>"


def bndbox(box):
    x, y, width, height, angle = box
    sides = f"<xmin>{x - width / 2}</xmin><ymin>{y - height / 2}</ymin>"
    sides += f"<xmax>{x + width / 2}</xmax><ymax>{y + height / 2}</ymax>"
    rotation = f"<attribute><name>rotation</name><value>{-angle % 360}</value></attribute>"
    return f"<bndbox>{sides}</bndbox>" + f"<attributes>{rotation}</attributes>" * bool(angle)


def polygon(box):
    points = (f"<x{i}>{x}</x{i}><y{i}>{y}</y{i}>" for i, (x, y) in enumerate(corners(box), 1))
    return f"<polygon>{''.join(points)}</polygon>"


def voc_files(boxes, **lists):
    files = {
        "JPEGImages/a.png": IMAGE,
        "Annotations/a.xml": voc(*(("ship", bndbox(b)) for b in boxes)),
    }
    return files | {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()}


def yolo_files(rows, more=""):
    settings = f"train: images/train\nnames: [ship, car]\n{more}"
    return {"data.yaml": settings, "images/train/a.png": IMAGE, "labels/train/a.txt": rows}


def layer(quads=QUADS, **fields):
    return lambda path: write_layer(path, quads, "EPSG:4326", **fields)


def end_of_the_long_ship(side):
    x, y = LONG[:2] + side * 18 * np.array([np.cos(np.pi / 6), np.sin(np.pi / 6)])
    return {"label": "ship", "points": corners((x, y, 24, 16, -30)).tolist(), "group_id": 1}


class Case(NamedTuple):
    files: dict
    train: list | str  # each object's class and box, or what the refusal says
    problems: tuple[str, ...] = ()  # a part of each one's kind
    test: tuple = ()


CASES = {
    "coco-empty-bbox": Case(
        {"a.png": IMAGE, "all.json": coco({"segmentation": [flat(LONG)]}, {"bbox": []})},
        SHIPS[:1],
        ("no box or polygon",),
    ),
    "coco-five-clockwise": Case(
        {"images/a.png": IMAGE, "annotations/train.json": clockwise_boxes([])},
        SHIPS,
        ("read as degrees clockwise",),
    ),
    "coco-placeholder-segmentation": Case(
        {"images/a.png": IMAGE, "annotations/train.json": clockwise_boxes([[0.0]])},
        SHIPS,
        ("read as degrees clockwise",),
    ),
    "cvat-coco-masks-iscrowd": Case(
        {"images/default/a.png": IMAGE, "instances_default.json": coco(*map(cvat_mask, BOTH))},
        SHIPS,
    ),
    "cvat-voc-default-subset": Case(
        voc_files([LEVEL_LONG, LEVEL_SHORT], default="a\n"),
        [("ship", LEVEL_LONG), ("ship", LEVEL_SHORT)],
    ),
    "cvat-voc-rotation": Case(
        voc_files(BOTH, train="a\n") | {"labelmap.txt": "background:0,0,0::\nship:10,200,90::\n"},
        SHIPS,
    ),
    "dronevehicle-point": Case(
        {
            "train/trainimg/1.png": IMAGE,
            "train/trainlabel/1.xml": voc(
                ("car", polygon(LONG)),
                ("feright car", polygon(SHORT)),
                ("car", "<point><x>20</x><y>100</y></point>"),
            ),
        },
        [("car", LONG), ("feright car", SHORT)],
        ("no box or polygon",),
    ),
    "dronevehicle-spellings": Case(
        {
            "1.png": IMAGE,
            "1.xml": voc(("feright_car", polygon(LONG)), ("feright car", polygon(SHORT))),
        },
        [("feright_car", LONG), ("feright_car", SHORT)],
    ),
    "fair1m": Case(
        {
            "train/images/0.png": IMAGE,
            "train/labelXml/0.xml": fair1m(("Dry Cargo Ship", QUADS[0]), ("Small Car", QUADS[1])),
        },
        [("Dry Cargo Ship", LONG), ("Small Car", SHORT)],
    ),
    "gis-aoi-file": Case(
        {
            "scene.tif": IMAGE,
            "labels.geojson": layer(class_name=["ship"] * 2),
            "aoi.geojson": layer([corners((80, 60, 150, 110, 0))]),
        },
        SHIPS,
    ),
    "gis-class-id": Case(
        {"a.tif": IMAGE, "a.geojson": layer(class_id=[1, 2])}, [("1", LONG), ("2", SHORT)]
    ),
    "gis-empty-name": Case(
        {"a.tif": IMAGE, "a.geojson": layer(building=["yes"] * 2, name=[""] * 2)},
        [("building", LONG), ("building", SHORT)],
    ),
    "gis-json-suffix": Case({"a.tif": IMAGE, "labels.json": layer(class_name=["ship"] * 2)}, SHIPS),
    "gis-multipolygon": Case(
        {"a.tif": IMAGE, "a.geojson": layer(in_one=True, label=["ship"])}, SHIPS, ("several parts",)
    ),
    "gis-osm-names": Case(
        {"a.tif": IMAGE, "a.geojson": layer(building=["ship"] * 2, name=["Sea Cat", "Old Tom"])},
        "building, name: say which holds the class",
    ),
    "gis-worldfile-prj": Case(
        {
            "a.png": IMAGE,
            "a.pgw": "0.5\n0\n0\n-0.5\n500000.25\n5999999.75\n",
            "a.prj": CRS.from_epsg(32631).to_wkt(version="WKT1_ESRI"),
            "a.geojson": layer(label=["ship"] * 2),
        },
        SHIPS,
    ),
    "labelme-group-id": Case(
        {"a.png": IMAGE, "a.json": json.dumps({"shapes": [*map(end_of_the_long_ship, (-1, 1))]})},
        SHIPS[:1],
    ),
    "labelstudio-coco": Case(
        {
            "images/0a1b2c3d-a.png": IMAGE,
            "result.json": coco(
                {"segmentation": [], "bbox": [20, 18, 60, 44]}, file="/data/upload/1/0a1b2c3d-a.png"
            ),
        },
        [],
        ("no object is rotated",),
    ),
    "labelstudio-hashed-names": Case(
        {
            "classes.txt": "ship\ncar\n",
            "images/a.png": IMAGE,
            "labels/0a1b2c3d-a.txt": yolo(0, LONG) + yolo(1, SHORT),
        },
        SHIP_AND_CAR,
    ),
    "labelstudio-json": Case(
        {
            "a.png": IMAGE,
            "project-1.json": label_studio(
                *(per_cent_rectangle(box, name, SIZE) for name, box in SHIP_AND_CAR), size=SIZE
            ),
        },
        SHIP_AND_CAR,
    ),
    "labelstudio-yolo-category-ids": Case(
        {
            "classes.txt": "ship\ncar\n",
            "notes.json": '{"categories": [{"id": 1, "name": "ship"}, {"id": 0, "name": "car"}]}',
            "images/0a1b2c3d-a.png": IMAGE,
            "labels/0a1b2c3d-a.txt": yolo(1, LONG) + yolo(0, SHORT),
        },
        SHIP_AND_CAR,
    ),
    "mmrotate-ssdd-nested-test": Case(
        {
            f"{folder}/{file}": contents
            for folder, name, ships in (
                ("train", "a", SHIPS),
                ("test/inshore", "b", SHIPS[:1]),
                ("test/offshore", "c", SHIPS[1:]),
            )
            for file, contents in (
                (f"images/{name}.png", IMAGE),
                (f"labelTxt/{name}.txt", dota(*ships)),
            )
        },
        SHIPS,
        test=SHIPS,
    ),
    "soda-a": Case(
        {
            "Images/1.png": IMAGE,
            "Annotations/train/1.json": soda_a(["ship"], *((0, flat(b)) for b in BOTH), size=SIZE),
        },
        SHIPS,
    ),
    "ultralytics-dota-original": Case(
        {
            "classes.txt": "ship\ncar\n",
            "images/train/a.png": IMAGE,
            "labels/train/a.txt": yolo(0, LONG) + yolo(1, SHORT),
            "labels/train_original/a.txt": dota(*SHIP_AND_CAR),
        },
        SHIP_AND_CAR,
        ("passed over",),
    ),
    "voc-class-lists": Case(
        voc_files([LEVEL_LONG, LEVEL_SHORT], train="a\n", ship_train="a  1\n"),
        [("ship", LEVEL_LONG), ("ship", LEVEL_SHORT)],
    ),
    "yolo-confidence-column": Case(
        yolo_files(yolo(0, LONG, 0.91) + yolo(1, SHORT, 0.77)), SHIP_AND_CAR, ("score",)
    ),
    "yolo-mixed-rows": Case(
        yolo_files(yolo(0, LONG) + "1 0.71875 0.708333 0.275 0.1\n"),
        [("ship", LONG), ("car", LEVEL_SHORT)],
    ),
    "yolo-pose-rows": Case(
        yolo_files("1 0.71875 0.708333 0.275 0.1 0.6 0.7 0.85 0.7\n", "kpt_shape: [2, 2]\n"),
        [("car", LEVEL_SHORT)],
        ("keypoints", "no object is rotated"),
    ),
}


def assert_right(root, name):
    case = CASES[name]
    if isinstance(case.train, str):
        with pytest.raises(DataError, match=case.train):
            read_dataset(root)
        return
    dataset = read_dataset(root)
    assert len(dataset.problems) == len(case.problems), dataset.problems
    assert all(part in p.kind for part, p in zip(case.problems, dataset.problems, strict=True))
    assert set(dataset.splits) == ({"train", "test"} if case.test else {"train"})
    assert dataset.difficult_objects == 0
    least = 0.85 if "masks" in name else 0.99  # a mask is as coarse as its pixels
    for split, expected in ("train", case.train), ("test", case.test):
        if expected:
            found = [o for s in dataset.splits[split] for o in zip(s.classes, s.quads, strict=True)]
            assert [dataset.classes[index] for index, _ in found] == [n for n, _ in expected]
            for (_, quad), (_, box) in zip(found, expected, strict=True):
                assert shape_iou(shapely.Polygon(quad), shape(box)) > least


@pytest.mark.parametrize("name", CASES)
def test_generated(tmp_path, name):
    for file, contents in CASES[name].files.items():
        if contents is IMAGE:
            write = write_geotiff if file.endswith(".tif") else write_image
            write(tmp_path / file, painted(BOTH, SIZE[1], SIZE[0]))
        elif callable(contents):
            contents(tmp_path / file)
        else:
            write_text(tmp_path / file, contents)
    assert_right(tmp_path, name)


@pytest.mark.parametrize("name", CASES)
def test_real(real_data, name):
    assert_right(real_data / "label-cases" / name / "data", name)
