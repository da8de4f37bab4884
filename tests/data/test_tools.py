"""The formats of labelling tools."""

import json
import random
import re

import numpy as np
import pytest
import shapely
from helpers import mutated, write_image, write_text
from oracles import shape, shape_iou
from PIL import Image, ImageOps
from pycocotools import mask as coco_masks
from tool_samples import BOX, SAMPLES, SHARES, coco, cvat, labelme, voc, write_sample

from d2_orient import DataError
from d2_orient.data.formats import read_dataset
from d2_orient.data.rasters import Bands, open_raster
from d2_orient.data.summary import summarise

SAVED = {
    "plainly": str,
    "on Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n\r\n",
    "with tabs": lambda text: re.sub(r"(?m)(?<=\d) (?=\d)|^ +", "\t", text),
    "in Chinese": lambda text: text.replace("oil tanker", "油 轮"),
}


def only_bounds(root):
    (scene,) = read_dataset(root).scenes
    (quad,) = scene.quads
    return [*quad.min(0), *quad.max(0)]


@pytest.mark.parametrize("how", SAVED)
@pytest.mark.parametrize("name", SAMPLES)
def test_every_tool_gives_the_same_ship(tmp_path, name, how):
    write_sample(tmp_path, name, SAVED[how])
    dataset = read_dataset(tmp_path)
    (scene,) = dataset.splits["train"]
    assert dataset.classes == ("油 轮" if "Chinese" in how else "oil tanker",)
    passed_over = ["Horizontal Bounding Boxes"] if name == "dior-r" else []
    assert [problem.file.parent.name for problem in dataset.problems] == passed_over
    assert shape_iou(shapely.Polygon(scene.quads[0]), shape(BOX)) > 0.9999


@pytest.mark.parametrize("name", SAMPLES)
def test_fuzzed_files_give_only_clear_errors(tmp_path, name):
    write_sample(tmp_path, name)
    rng, outcomes = random.Random(name), set()
    for _ in range(80):
        file, text = rng.choice(list(SAMPLES[name][1].items()))
        write_text(tmp_path / file, mutated(text, rng))
        try:
            dataset = read_dataset(tmp_path)
        except DataError as error:
            outcomes.add("refused" if str(tmp_path) in str(error) else str(error))
        else:
            json.dumps(summarise(dataset), allow_nan=False, ensure_ascii=False).encode()
        write_text(tmp_path / file, text)
    assert outcomes == {"refused"}


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("yolo", "0 0.", "3 0.", r"a\.txt:1: 3 is not a class index"),
        ("yolo", SHARES, f"{SHARES} 37", r"a\.txt:1: expected .* found 10 values"),
        ("yolo", SHARES, "0.5 0.5 0.3 0.1 0.52", r"a\.txt:1: .* an angle cannot be told"),
        ("yolo", SHARES, "10 20 50 20 50 30 10 30", r"a\.txt:1: .* not be in pixels"),
        ("yolo", f"0 {SHARES}", "10 20 50 20 50 30 10 30 ship 0", r"a\.txt:1: .* DOTA line"),
        ("yolo", "  0: oil", "  1: oil", "set.yaml: 'names' must"),
        ("rolabelimg", "0.523599", "30", r"a\.xml:5: .* looks like degrees"),
        ("coco-rotated", '-30\n   ],\n   "bbox_mode": 4', "-0.52]", "may be radians"),
        ("fair1m", "pixel", "geodegree", r"a\.xml:3: <coordinate> is 'geodegree'"),
        ("soda-a", '"category_id": 0', '"category_id": 4', r"a\.json:\d+: .* no category 4"),
        ("label-studio", '"oil tanker"', '"a", "b"', "task 1, region 1 has several classes"),
        (
            "coco-rotated",
            '"category_id": 7',
            '"category_id": 8',
            r"json:\d+: annotation id 5 names",
        ),
        ("labelme", '"label"', '"name"', r"a\.json:\d+: shape 1 lacks 'label'"),
        ("labelme", '"polygon"', "polygon", r"a\.json:\d+: broken JSON"),
        ("cvat-box", ' xbr="80"', "", r"annotations\.xml:4: <box> has no xbr"),
        ("cvat-box", "</meta>", "</meta><track/>", "CVAT for video"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, name, old, new, cause):
    write_sample(tmp_path, name, lambda text: text.replace(old, new))
    with pytest.raises(DataError, match=cause):
        read_dataset(tmp_path)


@pytest.mark.parametrize("name", ["rolabelimg", "cvat-box"])
def test_entities_are_never_expanded(tmp_path, name):
    levels = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(10))
    doctype = f'<!DOCTYPE a [<!ENTITY e0 "boom">{levels}]><annotation'
    write_sample(
        tmp_path, name, lambda t: t.replace("oil tanker", "&e10;").replace("<annotation", doctype)
    )
    with pytest.raises(DataError, match=r"xml:\d+: .*entit"):
        read_dataset(tmp_path)


def block():
    mask = np.zeros((100, 120), np.uint8, order="F")
    mask[20:30, 10:50] = 1
    return coco_masks.encode(mask)["counts"].decode()


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (
            "a.xml",
            voc("<bndbox><xmin>10</xmin><ymin>20</ymin><xmax>50</xmax><ymax>30</ymax></bndbox>"),
        ),
        ("a.json", labelme("rectangle", [[50, 30], [10, 20]])),
        ("a.txt", f"0 0.25 0.25 {1 / 3} 0.1"),
        ("all.json", coco(bbox=[10, 20, 40, 10])),
        ("all.json", coco(segmentation={"size": [100, 120], "counts": block()})),
        ("all.xml", cvat('<ellipse label="oil tanker" cx="30" cy="25" rx="20" ry="5"/>')),
        (
            "all.xml",
            cvat(
                '<mask label="oil tanker" left="10" top="19" width="40" height="11" rle="40, 400"/>'
            ),
        ),
    ],
)
def test_upright_boxes_and_masks(tmp_path, file, text):
    write_image(tmp_path / "a.png")
    write_text(tmp_path / file, text)
    assert only_bounds(tmp_path) == pytest.approx([10, 20, 50, 30], abs=1e-3)


def test_nothing_is_dropped_in_silence(tmp_path):
    for name in "a", "b", "c":
        write_image(tmp_path / f"{name}.png")
    write_text(tmp_path / "a.json", labelme("point", [[5, 5]]))
    write_text(
        tmp_path / "b.json",
        labelme("circle", [[5, 5], [8, 9]])[:-1] + ',"imageWidth":12,"imageHeight":10}',
    )
    write_text(tmp_path / "d.json", labelme("circle", [[5, 5], [8, 9]]))
    assert {p.file.stem: p.kind for p in read_dataset(tmp_path).problems} == {
        "a": "shape that is no box or polygon, left out",
        "b": "labels made on an image of another size, scaled to fit",
        "c": "image without labels, left out",
        "d": "labels without an image, left out",
    }


def test_splits_may_repeat_a_name(tmp_path):
    for split, x in ("Train", 1), ("valid", 2):
        write_image(tmp_path / split / "images/a.png")
        write_text(tmp_path / split / "json/a.json", labelme("rectangle", [[x, 0], [9, 9]]))
    splits = read_dataset(tmp_path).splits
    found = {name: (s.image.parts[-3], s.quads.min(1)[0, 0]) for name, (s,) in splits.items()}
    assert found == {"train": ("Train", 1), "val": ("valid", 2)}


def test_a_yolo_image_without_labels_is_background(tmp_path):
    write_sample(tmp_path, "yolo")
    write_image(tmp_path / "images/train/sea.png")
    write_image(tmp_path / "images/test/new.png")
    splits = read_dataset(tmp_path).splits
    assert [(s.labelled, len(s.quads)) for s in splits["train"]] == [(True, 1), (True, 0)]
    assert not splits["test"][0].labelled


@pytest.mark.parametrize(
    ("orientation", "as_stored"),
    [*((o, False) for o in range(1, 9)), *((o, True) for o in range(2, 9))],
)
def test_boxes_agree_with_pixels_under_exif(tmp_path, orientation, as_stored):
    pixels, exif = np.zeros((96, 128, 3), np.uint8), Image.Exif()
    pixels[16:32, 8:48], exif[0x0112] = 255, orientation
    Image.fromarray(pixels).save(tmp_path / "a.jpg", exif=exif, quality=95)
    with Image.open(tmp_path / "a.jpg") as stored:
        seen = stored.copy() if as_stored else ImageOps.exif_transpose(stored)
    tool = "<type>bndbox</type>" * (as_stored and orientation < 5)  # roLabelImg's mark
    bounds = seen.point(lambda value: value // 128).getbbox()
    tags = "".join(
        f"<{t}>{v}</{t}>" for t, v in zip(("xmin", "ymin", "xmax", "ymax"), bounds, strict=True)
    )
    write_text(tmp_path / "a.xml", voc(f"{tool}<bndbox>{tags}</bndbox>", seen.size))
    y, x = np.nonzero(Bands().view(open_raster(tmp_path / "a.jpg"))[:, :][..., 0] > 128)
    assert only_bounds(tmp_path) == pytest.approx([x.min(), y.min(), x.max() + 1, y.max() + 1])


def test_yolo_labels_that_match_no_image_are_reported(tmp_path):
    labels = write_sample(tmp_path, "yolo")
    labels.rename(labels.with_stem("b"))
    assert sorted(problem.file.name for problem in read_dataset(tmp_path).problems) == [
        "a.png",
        "b.txt",
    ]
