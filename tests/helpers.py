"""Builders that several test files use."""

import re

import cv2
import numpy as np
import pytest
import shapely
import torch
from detectron2.modeling import build_model
from detectron2.structures import Instances, RotatedBoxes
from oracles import shape

import d2_orient
from d2_orient.cli import main
from d2_orient.modeling.targets import Targets
from d2_orient.tiling import Detections

OFFLINE = ["ORIENT.BACKBONE.PRETRAINED", False]
QUICK = [*OFFLINE, "SEED", 0, "ORIENT.AUGMENT.CROP", 64, "SOLVER.IMS_PER_BATCH", 2]

# Each published head, matcher and loss, on a trunk and widths that a test can afford.
SMALL_TRUNK = ["ORIENT.BACKBONE.NAME", "mobilenetv4_conv_small"]
SMALL_MODELS = {
    "surround_R50": [
        *SMALL_TRUNK,
        *["ORIENT.BACKBONE.STRIDES", (4, 8, 16), "ORIENT.NECK.CHANNELS", (24, 48)],
        *["ORIENT.HEAD.CHANNELS", 24, "ORIENT.TEST.SCALES", 1, "ORIENT.AUGMENT.SCALES", 1],
    ],
    "soba_R50": [*SMALL_TRUNK, "MODEL.FPN.OUT_CHANNELS", 32],
    "soba_reppoints_R101": [*SMALL_TRUNK, "MODEL.FPN.OUT_CHANNELS", 32],
    "surround_nano": [],
    "soba_nano": [],
}


def small_model(name, *opts, device="cpu"):
    opts = [
        *OFFLINE,
        *SMALL_MODELS[name],
        "ORIENT.CLASSES",
        ("a", "b"),
        "MODEL.DEVICE",
        device,
        *opts,
    ]
    return build_model(d2_orient.load_config(name, opts=opts))


def sample(boxes, height=96, width=96):
    boxes = torch.as_tensor(boxes, dtype=torch.float32).view(-1, 5)
    classes = torch.arange(len(boxes)) % 2
    instances = Instances((height, width), gt_boxes=RotatedBoxes(boxes), gt_classes=classes)
    return {
        "image": torch.randint(256, (3, height, width), dtype=torch.uint8),
        "instances": instances,
    }


def targets(boxes, size=256):
    boxes = d2_orient.geometry.canonical(torch.as_tensor(boxes, dtype=torch.float32).view(-1, 5))
    zeros = torch.zeros(len(boxes), dtype=torch.int64)
    return Targets(boxes, zeros, zeros, torch.zeros(1, size, size, dtype=torch.bool))


def crowd(count, size=1024):
    low, high = torch.tensor([0, 0, 16, 6, -90]), torch.tensor([size, size, 60, 16, 90])
    return low + torch.rand(count, 5) * (high - low)


def write_image(path, pixels=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.zeros((100, 120, 3), np.uint8) if pixels is None else pixels
    cv2.imencode(path.suffix.lower(), pixels)[1].tofile(path)
    return path


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def largest_tensor(call):
    """The most elements in any tensor that `call` makes."""
    sizes = [0]

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if isinstance(result, torch.Tensor):
                sizes.append(result.untyped_storage().nbytes() // result.element_size())
            return result

    with Watch():
        call()
    return max(sizes)


def command(*words):
    main(list(map(str, words)))


def refusal(capsys, *words):
    """The message of a command that must fail."""
    with pytest.raises(SystemExit) as stop:
        command(*words)
    assert stop.value.code == 1
    return capsys.readouterr().err


def painted(boxes, height, width):
    """A black scene in which the pixels whose centres lie in a box are white."""
    pixels = np.zeros((height, width, 3), np.uint8)
    for box in boxes:
        x0, y0, x1, y1 = np.clip(shape(box).bounds, 0, (width - 1, height - 1) * 2).astype(int)
        y, x = np.mgrid[y0 : y1 + 1, x0 : x1 + 1]
        pixels[y0 : y1 + 1, x0 : x1 + 1][shapely.contains_xy(shape(box), x + 0.5, y + 0.5)] = 255
    return pixels


def find_blobs(windows):
    """A perfect detector for `painted` scenes: it returns just what it sees, cut or whole."""
    results = []
    for pixels in windows:
        mask = (pixels[..., 0] > 127).astype(np.uint8)
        outlines, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        rectangles = map(cv2.minAreaRect, outlines)
        rows = [(x + 0.5, y + 0.5, w, h, -angle) for (x, y), (w, h), angle in rectangles if w * h]
        boxes = d2_orient.geometry.canonical(torch.tensor(rows).view(-1, 5))
        results.append(
            Detections(boxes, torch.full((len(rows),), 0.99), torch.zeros(len(rows)).long())
        )
    return results


def resuming(cfg):
    trainer = d2_orient.Trainer(cfg)
    trainer.resume_or_load()
    return trainer


def mutated(text, rng):
    """`text` with one or two of its tokens replaced by junk."""
    junk = ["", "nan", "-1", "1e999", "9" * 400, "null", "[]", "{}", '"', "<", "&a;", "\0", "\n"]
    junk += ["[[]]", '"x"', "true", "[" * 2000, "0", "\\ud800", ",", "*a", "{a: b}", "1.5"]
    tokens = re.findall(r'\[[^][]*\]|"[^"]*"|[\w.]+|.|\n', text)
    for _ in range(rng.randint(1, 2)):
        tokens[rng.randrange(len(tokens))] = rng.choice(junk)
    return "".join(tokens)
