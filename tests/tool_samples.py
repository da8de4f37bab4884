"""One 40 x 10 ship at (60, 50), turned 30 degrees clockwise, as each labelling tool saves it."""

import json
import math

import numpy as np
import shapely
from helpers import write_image, write_text
from oracles import corners
from pyogrio import raw
from rasterio.warp import transform

BOX = (60, 50, 40, 10, -30)
POINTS = corners(BOX).round(4).tolist()
FLAT = [value for point in POINTS for value in point]
SHARES = " ".join(f"{x / 120:.7f} {y / 100:.7f}" for x, y in POINTS)
_SIDES = ("left_top", "right_top", "right_bottom", "left_bottom")


def voc(shape, size=(120, 100)):
    return f"""<annotation>
<filename>stale</filename><path>C:\\gone\\stale.bmp</path>
<size><width>{size[0]}</width><height>{size[1]}</height></size>
<object><name>oil tanker</name><difficult>0</difficult>
{shape}
</object></annotation>
"""


def coco(**annotation):
    return json.dumps(
        {
            "images": [{"id": 0, "file_name": "D:\\old\\a.jpeg", "width": 120, "height": 100}],
            "categories": [{"id": 7, "name": "oil tanker"}],
            "annotations": [{"id": 5, "image_id": 0, "category_id": 7, **annotation}],
        },
        indent=1,
    )


def labelme(kind, points, **more):
    shape = {"label": "oil tanker", "points": points, "shape_type": kind, **more}
    return json.dumps({"shapes": [shape], "imagePath": "..\\b.png", "imageData": None}, indent=1)


def cvat(shape):
    return f"""<?xml version="1.0" encoding="utf-8"?>
<annotations><meta><task><labels><label><name>oil tanker</name></label></labels></task></meta>
<image id="0" name="frames/a.jpg" width="120" height="100">
{shape}
</image></annotations>
"""


def label_studio(*values, image="/data/upload/1/0a1b2c3d-a.png", size=(120, 100)):
    sizes = {"original_width": size[0], "original_height": size[1], "image_rotation": 0}
    results = [{"id": f"r{i}", "value": value, **sizes} for i, value in enumerate(values)]
    task = {"id": 1, "annotations": [{"result": results}], "data": {"image": image}}
    return json.dumps([task], indent=1)


def per_cent_rectangle(box, name, size=(120, 100)):
    """Label Studio turns a rectangle about its top left corner."""
    x, y, width, height, angle = box
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    x, y = x - (width * cos + height * sin) / 2, y - (height * cos - width * sin) / 2
    lengths = zip(("x", "y", "width", "height"), (x, y, width, height), size * 2, strict=True)
    value = {key: 100 * length / side for key, length, side in lengths}
    return value | {"rotation": -angle % 360, "rectanglelabels": [name]}


def fair1m(*objects):
    items = "".join(
        f"<object><coordinate>pixel</coordinate><type>rectangle</type>\n<possibleresult><name>{name}"
        f"</name></possibleresult>\n<points>"
        f"{''.join(f'<point>{x},{y}</point>' for x, y in [*points, points[0]])}</points></object>\n"
        for name, points in objects
    )
    return f"<annotation>\n<objects>\n{items}</objects></annotation>\n"


def soda_a(names, *objects, size=(120, 100)):
    return json.dumps(
        {
            "type": "instance",
            "images": {"file_name": "a.jpg", "width": size[0], "height": size[1], "id": 1},
            "annotations": [{"poly": poly, "category_id": index} for index, poly in objects],
            "categories": [{"id": index, "name": name} for index, name in enumerate(names)],
        },
        indent=1,
    )


_ROTATED = f"<cx>60</cx><cy>50</cy><w>40</w><h>10</h><angle>{math.radians(30):.6f}</angle>"
_NAMED = "".join(
    f"<x_{s}>{x}</x_{s}><y_{s}>{y}</y_{s}>" for s, (x, y) in zip(_SIDES, POINTS, strict=True)
)
_SIX = [POINTS[0], [60, 50], *POINTS[1:], POINTS[0]]
_YAML = "path: /gone\ntrain: {}\nnames:\n  0: oil tanker\n"

# The image's path, then each file's path and text. The labels come first.
SAMPLES = {
    "dota": ("images/a.png", {"labelTxt/a.txt": f"{' '.join(map(str, FLAT))} oil tanker 0\n"}),
    "yolo": (
        "images/train/a.png",
        {"labels/train/a.txt": f"0 {SHARES}\n", "set.yaml": _YAML.format("images/train")},
    ),
    "roboflow": (
        "train/images/a.png",
        {"train/labels/a.txt": f"0 {SHARES}", "data.yaml": _YAML.format("../train/images")},
    ),
    "yolo-list": (
        "images/a.png",
        {"labels/a.txt": f"0 {SHARES}", "data.yaml": _YAML.format("t.txt"), "t.txt": "x/a.png"},
    ),
    "yolo-flat": ("a.png", {"a.txt": f"0 {SHARES}", "classes.txt": "oil tanker\n"}),
    "rolabelimg": ("a.png", {"a.xml": voc(f"<robndbox>{_ROTATED}</robndbox>")}),
    "dior-r": (
        "JPEGImages-trainval/a.png",
        {
            "Annotations/Oriented Bounding Boxes/a.xml": voc(f"<robndbox>{_NAMED}</robndbox>"),
            "Annotations/Horizontal Bounding Boxes/a.xml": voc(""),
            "ImageSets/Main/train.txt": "a\n",
        },
    ),
    "coco-polygon": (
        "images/a.png",
        {"instances_train.json": coco(segmentation=[[v for p in _SIX for v in p]], bbox=[0] * 4)},
    ),
    "coco-rotated": ("train/a.png", {"train/_annotations.coco.json": coco(bbox=BOX, bbox_mode=4)}),
    "coco-from-cvat": (
        "images/default/a.png",
        {
            "annotations/instances_default.json": coco(
                bbox=[40, 45, 40, 10], segmentation=[], attributes={"rotation": 30}
            )
        },
    ),
    "labelme": ("a.png", {"a.json": labelme("polygon", _SIX)}),
    "x-anylabeling": ("pics/a.png", {"json/a.json": labelme("rotation", POINTS, direction=0.5)}),
    "cvat-box": (
        "images/a.png",
        {
            "annotations.xml": cvat(
                '<box label="oil tanker" xtl="40" ytl="45" xbr="80" ybr="55" rotation="30"/>'
            )
        },
    ),
    "cvat-voc": (
        "JPEGImages/a.png",
        {
            "Annotations/a.xml": voc(
                "<bndbox><xmin>40</xmin><ymin>45</ymin><xmax>80</xmax><ymax>55</ymax></bndbox>"
                "<attributes><attribute><name>rotation</name><value>30</value></attribute>"
                "</attributes>"
            ),
            "ImageSets/Main/default.txt": "a\n",
        },
    ),
    "fair1m": ("train/images/a.png", {"train/labelXml/a.xml": fair1m(("oil tanker", POINTS))}),
    "soda-a": (
        "Images/a.png",
        {"Annotations/train/a.json": soda_a(["oil tanker", "ignore"], (0, FLAT))},
    ),
    "label-studio": ("a.png", {"p.json": label_studio(per_cent_rectangle(BOX, "oil tanker"))}),
    "label-studio-polygon": (
        "site 1/a.png",
        {
            "p.json": label_studio(
                {"points": [[x / 1.2, y] for x, y in POINTS], "polygonlabels": ["oil tanker"]},
                image="/data/local-files/?d=site%201/a.png",
            )
        },
    ),
    "label-studio-min": (
        "a.png",
        {
            "p.json": json.dumps(
                [
                    {
                        "image": "s3://bucket/a.png",
                        "label": [
                            per_cent_rectangle(BOX, "oil tanker")
                            | {"original_width": 120, "original_height": 100}
                        ],
                    }
                ]
            )
        },
    ),
    "cvat-polygon": (
        "images/a.png",
        {
            "annotations.xml": cvat(
                f'<polygon label="oil tanker" points="{";".join(f"{x},{y}" for x, y in POINTS)}"/>'
            )
        },
    ),
}


def write_layer(path, quads, crs="EPSG:32631", layer=None, in_one=False, **fields):
    """`quads` are in the pixels of `write_geotiff`'s grid. `in_one` makes one multi-polygon."""
    x, y = (np.reshape(quads, (-1, 2)) * (0.5, -0.5) + (500_000, 6_000_000)).T
    shapes = shapely.polygons(np.transpose(transform("EPSG:32631", crs, x, y)).reshape(-1, 4, 2))
    shapes = np.array([shapely.multipolygons(shapes)]) if in_one else shapes
    columns = [np.array(v, object if isinstance(v[0], str) else None) for v in fields.values()]
    kind = shapes[0].geom_type
    driver = "GeoJSON" if path.suffix == ".json" else None
    path.parent.mkdir(parents=True, exist_ok=True)
    contents = shapely.to_wkb(shapes), columns, list(fields)
    raw.write(str(path), *contents, layer=layer, driver=driver, geometry_type=kind, crs=crs)


def write_sample(root, name, change=str):
    """Write a sample with every text changed. Returns its label file."""
    image, texts = SAMPLES[name]
    write_image(root / image)
    return [write_text(root / path, change(text)) for path, text in texts.items()][0]  # noqa: RUF015
