import shutil

import numpy as np
import pytest
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode
from helpers import write_image, write_text

import d2_orient
from d2_orient.data.catalog import scenes_of
from d2_orient.data.splits import hold_out, labelled_scenes

SHIP = "10 20 50 20 50 30 10 30 ship 0"


def test_records_are_in_detectron2s_format(tmp_path):
    image = write_image(tmp_path / "images" / "a.png")
    write_text(tmp_path / "labelTxt" / "a.txt", SHIP)
    for _ in range(2):
        assert d2_orient.register_dataset("harbour", tmp_path, classes="ship") == ["harbour_train"]
    assert MetadataCatalog.get("harbour_train").thing_classes == ["ship"]
    (record,) = DatasetCatalog.get("harbour_train")
    (annotation,) = record["annotations"]
    assert (record["file_name"], record["height"], record["width"]) == (str(image), 100, 120)
    assert (annotation["bbox"], annotation["bbox_mode"]) == ([30, 25, 40, 10, 0], BoxMode.XYWHA_ABS)


def test_a_users_own_records_are_read_and_checked():
    annotation = {"bbox": [30, 25, 40, 10, 0], "bbox_mode": BoxMode.XYWHA_ABS, "category_id": 0}
    record = {"file_name": "a.png", "height": 100, "width": 120, "annotations": [annotation]}
    DatasetCatalog.register("own_records", lambda: [record])
    MetadataCatalog.get("own_records").thing_classes = "ship"
    (scene,) = labelled_scenes(["own_records"], ["car", "Ship"])
    assert scene.quads.tolist() == [[[10, 20], [50, 20], [50, 30], [10, 30]]]
    assert scene.classes.tolist() == [1]
    with pytest.raises(d2_orient.DataError, match="class 'ship'"):
        labelled_scenes(["own_records"], ["car"])
    annotation["category_id"] = 1
    with pytest.raises(d2_orient.DataError, match="category_id"):
        scenes_of("own_records")


def test_built_in_sets_are_found_under_the_datasets_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    with pytest.raises(
        d2_orient.DataError, match=rf"expected in {tmp_path}/hrsc2016, as FullDataSet"
    ):
        DatasetCatalog.get("hrsc2016_trainval")
    for split in "train", "val":
        write_image(tmp_path / "dota" / split / "images" / f"{split}.png")
        write_text(tmp_path / "dota" / split / "labelTxt" / f"{split}.txt", SHIP)
        crane = SHIP.replace("ship", "container-crane")
        write_text(tmp_path / "dota" / split / "labelTxt-v1.5" / f"{split}.txt", crane)
    assert [scene.classes.tolist() for scene in scenes_of("dota_v1_trainval")] == [[6], [6]]
    assert [scene.classes.tolist() for scene in scenes_of("dota_v1_5_val")] == [[15]]
    with pytest.raises(d2_orient.DataError, match=r"labelTxt-v2\.0"):
        scenes_of("dota_v2_train")


def test_hold_out_keeps_copies_together(tmp_path):
    for index in range(20):
        image = write_image(
            tmp_path / "images" / f"{index}.bmp", np.full((8, 8, 3), index, np.uint8)
        )
        shutil.copy(image, image.with_stem(f"{index}-copy"))
        for name in index, f"{index}-copy":
            write_text(tmp_path / "labelTxt" / f"{name}.txt", "")
    d2_orient.register_dataset("copies", tmp_path)
    scenes = scenes_of("copies_train")
    kept, held = ([scene.name.split("-")[0] for scene in part] for part in hold_out(scenes, 0.2))
    assert (len(kept), len(held)) == (32, 8)
    assert not set(kept) & set(held)
    assert held == [scene.name.split("-")[0] for scene in hold_out(scenes, 0.2)[1]]
    assert hold_out(scenes[:4], 0.2)[1] == []
