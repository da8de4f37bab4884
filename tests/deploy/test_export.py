import ctypes
import gc
import sys

import cv2
import numpy as np
import onnx
import pytest
import torch
from detectron2.modeling import build_model
from helpers import OFFLINE, SMALL_MODELS, command, refusal, write_text

import d2_orient
from d2_orient.deploy import RUNTIMES, load_model
from d2_orient.modeling.layers import OutputConv

FLOAT32 = ["ORIENT.PRECISION", "float32", "MODEL.DEVICE", "cpu"]


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "model.onnx"
    command("export", trained / "model_final.pth", "--output", path)
    return path


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_an_export_finds_what_its_checkpoint_finds(exported, trained, generated, runtime):
    images, opts = generated / "val/images", [*FLOAT32, "ORIENT.WINDOW.SIZE", 200]
    ours = d2_orient.predict(trained / "model_final.pth", images, opts=opts)
    theirs = d2_orient.predict(exported, images, runtime=runtime, opts=opts)
    assert sum(map(len, ours)) > 10
    for a, b in zip(ours, theirs, strict=True):
        assert a.classes == b.classes
        np.testing.assert_allclose(a.corners, b.corners, atol=0.01)


@pytest.mark.parametrize("size", [(1, 1), (4, 1), (1, 4), (33, 50)])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_an_export_sees_the_pixels_that_its_checkpoint_sees(exported, trained, size, dtype):
    window = np.random.default_rng(0).integers(256, size=(*size, 3)).astype(dtype)
    ours = load_model(trained / "model_final.pth", FLOAT32).detector
    with torch.no_grad():
        expected = ours.network(ours.batch([torch.from_numpy(window).permute(2, 0, 1)]))
    theirs = load_model(exported, FLOAT32).detector
    found = theirs.runner(theirs, [window])
    torch.testing.assert_close(found.heat, expected.heat, atol=1e-3, rtol=0)


def test_an_export_keeps_pytorch_to_one_thread_only_while_it_runs(exported):
    seen, threads = [], torch.get_num_threads()
    image = torch.randint(256, (3, 64, 64), dtype=torch.uint8)
    sample = {"image": image, "progress": lambda _: seen.append(torch.get_num_threads())}
    load_model(exported).detector([sample])
    assert (seen, torch.get_num_threads()) == ([1], threads)


def test_an_export_is_one_file_that_describes_itself(exported):
    assert list(exported.parent.glob("[!.]*")) == [exported]
    (image,) = onnx.load(exported).graph.input
    assert [d.dim_value for d in image.type.tensor_type.shape.dim] == [0, 3, 0, 0]
    assert load_model(exported).detector.classes == ("plane", "ship", "vehicle")
    assert b"site-packages" not in exported.read_bytes()


@pytest.mark.parametrize("name", ["surround_R50", "soba_nano", "soba_reppoints_nano"])
def test_every_head_exports(name, tmp_path):
    opts = [*OFFLINE, *SMALL_MODELS.get(name, []), "ORIENT.CLASSES", ("a", "b")]
    cfg, path = d2_orient.load_config(name, opts=opts), tmp_path / "model.pth"
    model = build_model(cfg)
    for layer in (m for m in model.modules() if isinstance(m, OutputConv)):
        torch.nn.init.normal_(layer.weight, std=0.05)  # so that boxes leave their priors
    torch.save({"model": model.state_dict()}, path)
    command("export", path, "--output", path.with_suffix(".onnx"))
    image = torch.randint(256, (3, 75, 110), dtype=torch.uint8)
    opts = ["ORIENT.TEST.SCORE_THRESHOLD", 0, "ORIENT.TEST.NMS_THRESHOLD", 1]
    exact = [] if name.startswith("soba") else FLOAT32  # SOBA-Net's exports avoid bf16 unasked
    ours, theirs = (
        load_model(file, [*opts, *own]).detector([{"image": image}])[0]["instances"]
        for file, own in ((path, FLOAT32), (path.with_suffix(".onnx"), exact))
    )
    torch.testing.assert_close(ours.scores[:100], theirs.scores[:100], atol=0, rtol=1e-4)
    ious = d2_orient.geometry.pairwise_iou(ours.pred_boxes.tensor[:100], theirs.pred_boxes.tensor)
    assert ious.amax(1).quantile(0.1) > 0.99  # a round point set has several least rectangles
    assert ours.pred_boxes.tensor[:100, 2].std() > 0


def test_an_export_silences_the_branches_that_its_checkpoint_does(exported, trained, generated):
    images, masked = generated / "val/images", [*FLOAT32, "ORIENT.TEST.MASKED_BRANCHES", "abc"]
    ours, theirs, whole = (
        np.concatenate([scene.scores for scene in d2_orient.predict(model, images, opts=opts)])
        for model, opts in (
            (trained / "model_final.pth", masked),
            (exported, masked),
            (exported, FLOAT32),
        )
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-3)
    assert abs(whole.sum() - theirs.sum()) > 0.1


def test_int8_finds_what_float32_finds(exported, trained, generated, tmp_path):
    path, images = tmp_path / "int8.onnx", generated / "val/images"
    command("export", trained / "model_final.pth", "--output", path, "--int8", generated / "train")
    assert path.stat().st_size < 0.6 * exported.stat().st_size
    exact = d2_orient.predict(exported, images, score_threshold=0.5, opts=FLOAT32)
    for runtime in RUNTIMES:
        found = d2_orient.predict(path, images, score_threshold=0.3, runtime=runtime)
        distances = [
            np.linalg.norm(b.corners.mean(1) - corners.mean(0), axis=1).min()
            for a, b in zip(exact, found, strict=True)
            for corners in a.corners
        ]
        assert len(distances) > 5
        assert max(distances) < 2


def test_int8_needs_images_of_objects(trained, tmp_path, capsys):
    words = "export", trained / "model_final.pth", "--output", tmp_path / "a.onnx", "--int8"
    assert "folder of images" in refusal(capsys, *words, tmp_path)
    cv2.imwrite(str(tmp_path / "sea.png"), np.full((400, 400, 3), 60, np.uint8))
    assert "too few objects" in refusal(capsys, *words, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["sea.png"]


def test_other_files_are_refused(trained, generated, tmp_path, capsys):
    rest = generated / "val/images", "--output", tmp_path / "out.csv"
    assert "was not made by" in refusal(
        capsys, "predict", write_text(tmp_path / "a.onnx", "x"), *rest
    )
    model = trained / "model_final.pth"
    assert "runs exports" in refusal(capsys, "predict", model, *rest, "--runtime", "openvino")
    assert ".onnx" in refusal(capsys, "export", model, "--output", model)


@pytest.mark.skipif(sys.platform != "linux", reason="asks Linux for the signal stack")
def test_dropping_exports_in_any_order_leaves_the_signal_stack_alone(exported):
    def signal_stack():
        ctypes.CDLL(None).sigaltstack(None, stack := (ctypes.c_size_t * 3)())
        return stack[0]

    first = load_model(exported)
    before, second = signal_stack(), load_model(exported)
    seen = {signal_stack()}
    del first
    gc.collect()
    seen.add(signal_stack())
    del second
    gc.collect()
    assert seen | {signal_stack()} == {before}


def test_openvino_reports_to_nobody(exported):
    load_model(exported, runtime="openvino")
    assert sys.modules["openvino.tools.ovc.telemetry_utils"].tm.__name__.endswith("stub")
