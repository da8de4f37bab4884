"""One 40 x 10 ship at (60, 50), turned 30 degrees clockwise, as each labelling tool saves it."""

import json
import math

from helpers import write_image, write_text
from oracles import corners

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
    "coco-rotated": ("train/a.png", {"train/_annotations.coco.json": coco(bbox=BOX)}),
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
    "cvat-polygon": (
        "images/a.png",
        {
            "annotations.xml": cvat(
                f'<polygon label="oil tanker" points="{";".join(f"{x},{y}" for x, y in POINTS)}"/>'
            )
        },
    ),
}


def write_sample(root, name, change=str):
    """Write a sample with every text changed. Returns its label file."""
    image, texts = SAMPLES[name]
    write_image(root / image)
    return [write_text(root / path, change(text)) for path, text in texts.items()][0]  # noqa: RUF015
