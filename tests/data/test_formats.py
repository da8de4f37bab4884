import pytest
import shapely
from helpers import write_image, write_text
from oracles import shape, shape_iou

from d2_orient import DataError
from d2_orient.data.formats import Options, dota, read_dataset

LINE = "10 20 50 20 50 30 10 30"
QUAD = [[10, 20], [50, 20], [50, 30], [10, 30]]


def dota_folder(root, text, name="scene", labels="labelTxt"):
    write_image(root / "train" / "images" / f"{name}.png")
    write_text(root / "train" / labels / f"{name}.txt", text)
    return root


def voc_folder(root, text):
    write_image(root / "JPEGImages" / "a.jpg")
    write_text(root / "Annotations" / "a.xml", text)
    return root


CORNERS = "<x1>10</x1><y1>20</y1><x2>50</x2><y2>20</y2><x3>50</x3><y3>30</y3><x4>10</x4><y4>30</y4>"
VOC = f"""<annotation>
<object><name>ship</name><difficult>1</difficult>
<rotated_bndbox>{CORNERS}</rotated_bndbox>
</object></annotation>"""
HRSC = """<HRSC_Image><HRSC_Objects><HRSC_Object><difficult>0</difficult>
<mbox_cx>60</mbox_cx><mbox_cy>50</mbox_cy><mbox_w>40</mbox_w><mbox_h>10</mbox_h>
<mbox_ang>0.5235987756</mbox_ang></HRSC_Object></HRSC_Objects></HRSC_Image>"""
UCAS = "\t".join(f"{float(value):e}" for value in f"{LINE} 0 10 20 40 10".split()) + "\t\n"


@pytest.mark.parametrize(
    "text",
    [
        f"{LINE} ship 0",
        f"{LINE} ship\n\n\n",
        f"\ufeff{LINE} ship 0\r\n",
        f"imagesource:GoogleEarth\rgsd:null\r{LINE} ship 0\r",
        f"x1 y1 x2 y2 x3 y3 x4 y4 class difficult\n{LINE} ship False",
        "  " + f"{LINE} ship 0".replace(" ", "\t"),
        " ".join(f'"{field}"' for field in f"{LINE} ship 0".split()),
        "1e1 20.0 50 20 50 30 10 30 ship 0.0",
    ],
)
def test_dota_as_people_save_it(tmp_path, text):
    dataset = read_dataset(dota_folder(tmp_path, text))
    (scene,) = dataset.splits["train"]
    assert (dataset.classes, dataset.problems) == (("ship",), [])
    assert (scene.quads.tolist(), scene.difficult.tolist()) == ([QUAD], [0])
    assert (scene.height, scene.width) == (100, 120)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (LINE, "expected 'x1 y1"),
        ("10 20 50 20 50 30 ship 0", "'ship' is not a number"),
        (f"{LINE} 11 12 ship 0", "expected 'x1 y1"),
        ("0 0.1 0.2 0.5 0.2 0.5 0.3 0.1 0.3", "YOLO"),
        (f"{LINE} ship".replace(" ", ","), "separate values with spaces"),
        (f"ship: {LINE}", "'ship:' is not a number"),
        (f"nan {LINE[3:]} ship", "not a pixel coordinate"),
        (f"{LINE} ship 0.93", "'difficult' must be"),
        (f"{LINE} ship 0 {LINE} ship 0", "expected 'x1 y1"),
        (f"{LINE} bateau-m\xe9tal", "UTF-8"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    dota_folder(tmp_path, f"{LINE} ship 0\n{line}\n".encode("latin-1"))
    with pytest.raises(DataError, match=rf"scene\.txt:2: .*{cause}"):
        read_dataset(tmp_path)


def test_class_lists(tmp_path):
    text = f"{LINE} Ship\n{LINE} ship 1\n{LINE} Ship\n{LINE} oil rig 2"
    own = read_dataset(dota_folder(tmp_path / "own", text))
    assert own.classes == ("oil rig", "Ship")
    assert own.splits["train"][0].classes.tolist() == [1, 1, 1, 0]
    official = dota_folder(tmp_path / "v1", f"{LINE} ship", "P0001")
    assert read_dataset(official).classes == dota.CLASSES["1.0"]
    newer = dota_folder(tmp_path / "v2", f"{LINE} ship", "P0001", "labelTxt-v2.0/DOTA-v2.0_train")
    write_text(newer / "train/labelTxt-v2.0/DOTA-v2.0_train_hbb/P0001.txt", "")
    assert len(read_dataset(newer).classes) == 18
    with pytest.raises(
        DataError, match=r"P0001\.txt:1: unknown class 'ship'; did you mean 'ships'"
    ):
        read_dataset(official, ["ships"])


def test_odd_corners_are_repaired_and_reported(tmp_path):
    bow_tie, concave = "10 20 50 20 10 30 50 30", "0 0 40 0 10 10 0 40"
    lines = [bow_tie, "1 1 2 2 3 3 4 4", "5 5 5 5 5 9 5 9", concave, "200 0 210 0 210 9 200 9"]
    dataset = read_dataset(dota_folder(tmp_path, "".join(f"{line} ship\n" for line in lines)))
    quads = dataset.splits["train"][0].quads
    assert [shapely.Polygon(quad).area for quad in quads] == [400, 0, 0, 400, 90]
    found = [(problem.line, problem.kind.split(",")[0]) for problem in dataset.problems]
    flat = "degenerate object without an area"
    assert found == [
        (1, "self-crossing corners"),
        (2, flat),
        (3, flat),
        (5, "object outside its image"),
    ]


def test_pairing_by_stem(tmp_path):
    for name in "a__1.b c.JPG", "船.png", "lonely.png", "._junk.png":
        write_image(tmp_path / "Train" / "Images" / name)
    for name in "a__1.b c.TXT", "船.txt", "orphan.txt":
        write_text(tmp_path / "Train" / "labeltxt" / name, "")
    write_image(tmp_path / "test" / "images" / "t.png")
    dataset = read_dataset(tmp_path)
    assert [scene.name for scene in dataset.splits["train"]] == ["a__1.b c", "船"]
    assert [problem.file.stem for problem in dataset.problems] == ["orphan", "lonely"]
    assert not dataset.splits["test"][0].labelled
    write_image(tmp_path / "Train" / "Images" / "船.jpg")
    with pytest.raises(DataError, match="share a name"):
        read_dataset(tmp_path)


def test_missing_and_unknown_folders_say_what_was_expected(tmp_path):
    for path in tmp_path / "absent", tmp_path:
        with pytest.raises(DataError, match=rf"(?s){path} .*train/labelTxt.*FullDataSet"):
            read_dataset(path)


@pytest.mark.parametrize(
    "text", [VOC, "\ufeff" + VOC.replace("\n", "\r\n"), VOC.upper(), VOC.encode("utf-16")]
)
def test_ssdd(tmp_path, text):
    write_text(voc_folder(tmp_path, text) / "ImageSets/Main/Test.txt", "\ufeffa.jpg\r\n\r\na\r\n")
    (scene,) = read_dataset(tmp_path).splits["test"]
    assert (scene.quads.tolist(), scene.difficult.tolist()) == ([QUAD], [1])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (VOC.replace("<x2>50", "<x2>5o"), ":3: '5o' is not a number"),
        (VOC.replace("<y4>30</y4>", ""), ":3: .* has no <y4>"),
        (VOC.replace("rotated_bndbox", "box"), ":2: .* has no <robndbox>"),
        (VOC[:-9], ":4: broken XML"),
        ("<other><annotation></annotation></other>", ":1: expected <annotation>"),
        ('<!DOCTYPE a [<!ENTITY e "ship">]>' + VOC.replace("ship", "&e;"), r":\d: XML entities"),
    ],
)
def test_bad_xml_is_named(tmp_path, text, cause):
    with pytest.raises(DataError, match=rf"a\.xml{cause}"):
        read_dataset(voc_folder(tmp_path, text))


@pytest.mark.parametrize(
    ("folders", "lists"), [(["FullDataSet"] * 2, True), (["Train", "Test"], False)]
)
def test_hrsc_layouts(tmp_path, folders, lists):
    for name, folder, split in zip("12", folders, ("train", "test"), strict=True):
        write_image(tmp_path / folder / "AllImages" / f"{name}.bmp")
        write_text(tmp_path / folder / "Annotations" / f"{name}.xml", HRSC)
        if lists:
            write_text(tmp_path / "ImageSets" / f"{split}.txt", name)
    splits = read_dataset(tmp_path).splits
    assert {split: scenes[0].name for split, scenes in splits.items()} == {
        "train": "1",
        "test": "2",
    }
    assert (
        shape_iou(shapely.Polygon(splits["test"][0].quads[0]), shape((60, 50, 40, 10, -30)))
        > 0.9999
    )


@pytest.mark.parametrize("prepared", [False, True])
def test_ucas_aod_layouts(tmp_path, prepared):
    for folder, name, listed in ("CAR", "car", "P0001"), ("PLANE", "airplane", "P0511"):
        if prepared:
            write_image(tmp_path / "AllImages" / f"{listed}.png")
            write_text(tmp_path / "Annotations" / f"{listed}.txt", f"{name}\t{UCAS}")
        else:
            write_image(tmp_path / folder / "P0001.png")
            write_text(tmp_path / folder / "P0001.txt", UCAS)
    write_text(tmp_path / "ImageSets" / "train.txt", "P0001\nP0511\nP0512")
    dataset = read_dataset(tmp_path)
    scenes = dataset.splits["train"]
    assert [(scene.name, dataset.classes[scene.classes[0]]) for scene in scenes] == [
        ("P0001", "car"),
        ("P0511", "plane"),
    ]
    assert scenes[1].quads.tolist() == [QUAD]
    assert [(problem.kind, problem.line) for problem in dataset.problems] == [
        ("listed image not found", 3)
    ]


@pytest.mark.parametrize(
    ("folder", "expected"),
    [
        ("dota", {"train": (3, 472), "val": (6, 694)}),
        ("ssdd", {"train": (928, 2041), "test": (232, 546)}),
        ("nwpu", {"train": (416, 2427), "val": (104, 562)}),
        ("yolo-dota8", {"train": (4, 125), "val": (4, 8)}),
        ("rolabelimg", {"train": (3, 10)}),
        ("dior-r", {"train": (1, 1)}),
        ("hrsc", {"train": (1, 1)}),
        ("ucas-aod", {"train": (0, 0), "val": (1, 19), "test": (1, 31)}),
    ],
)
def test_real_samples(real_data, folder, expected):
    splits = read_dataset(real_data / folder).splits
    counts = {
        name: (len(splits[name]), sum(len(s.quads) for s in splits[name])) for name in expected
    }
    assert counts == expected


@pytest.mark.parametrize(
    ("level", "count", "name"),
    [(1, 1, "ship"), (2, 5, "aircraft carrier"), (3, 31, "Admiral Kuznetsov aircraft carrier")],
)
def test_hrsc_levels(real_data, level, count, name):
    dataset = read_dataset(real_data / "hrsc", options=Options(level=level))
    assert (len(dataset.classes), dataset.classes[dataset.scenes[0].classes[0]]) == (count, name)
