"""One detector with random weights, served to `peers.py` from the Python that has its library.

Each line of standard input is ``predict PATH`` or ``step``, and is answered with the seconds that
it took and the number of boxes. Libraries are imported on use, as no environment has them all.
"""

import collections
import collections.abc
import math
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

CLASSES, BATCH, SIDE = 15, 4, 256
BOXES = torch.tensor([[60.0 + 45 * i, 200 - 45 * i, 50, 20, 0.3 * i] for i in range(4)])  # radians
LABELS = torch.arange(1, 5)

Model = torch.nn.Module
Contender = tuple[Model, Callable[[np.ndarray], int], Callable[[], Any]]  # and its summed losses


def _images() -> torch.Tensor:
    return torch.randint(256, (BATCH, 3, SIDE, SIDE), dtype=torch.uint8)


def _detectron2(predictor: Any) -> Contender:
    from detectron2.structures import Instances, RotatedBoxes
    from detectron2.utils.events import EventStorage

    boxes = RotatedBoxes(BOXES * torch.tensor([1, 1, 1, 1, -180 / math.pi]))
    labels = Instances((SIDE, SIDE), gt_boxes=boxes, gt_classes=LABELS)

    def loss() -> Any:
        with EventStorage():
            inputs = [{"image": image, "instances": labels} for image in _images()]
            return sum(predictor.model(inputs).values())

    return predictor.model, lambda image: len(predictor(image)["instances"]), loss


def ours(config: str) -> Contender:
    """Through ``DefaultPredictor``."""
    from models import untrained_predictor

    return _detectron2(untrained_predictor(config, "MODEL.DEVICE", "cpu"))


def rotated_rcnn() -> Contender:
    """Detectron2's own rotated parts on a ResNet-50 with FPN. It ships no config for them."""
    from detectron2.config import get_cfg
    from detectron2.engine import DefaultPredictor

    cfg, levels = get_cfg(), ["p2", "p3", "p4", "p5"]
    model, stages = cfg.MODEL, ["res2", "res3", "res4", "res5"]
    model.DEVICE, model.PIXEL_STD, cfg.INPUT.MIN_SIZE_TEST = "cpu", [57.0] * 3, 0
    model.BACKBONE.NAME = "build_resnet_fpn_backbone"
    model.RESNETS.OUT_FEATURES = model.FPN.IN_FEATURES = stages
    model.ANCHOR_GENERATOR.NAME = "RotatedAnchorGenerator"
    model.ANCHOR_GENERATOR.SIZES = [[32], [64], [128], [256], [512]]
    model.PROPOSAL_GENERATOR.NAME, model.RPN.IN_FEATURES = "RRPN", [*levels, "p6"]
    model.RPN.BBOX_REG_WEIGHTS = (1.0,) * 5
    model.RPN.PRE_NMS_TOPK_TRAIN, model.RPN.POST_NMS_TOPK_TRAIN = 2000, 1000
    model.RPN.PRE_NMS_TOPK_TEST = 1000
    model.ROI_HEADS.NAME, model.ROI_HEADS.IN_FEATURES = "RROIHeads", levels
    model.ROI_HEADS.NUM_CLASSES, model.ROI_HEADS.SCORE_THRESH_TEST = CLASSES, 1.0
    head = model.ROI_BOX_HEAD
    head.NAME, head.NUM_FC, head.POOLER_RESOLUTION = "FastRCNNConvFCHead", 2, 7
    head.POOLER_TYPE, head.BBOX_REG_WEIGHTS = "ROIAlignRotated", (10.0, 10.0, 5.0, 5.0, 1.0)
    return _detectron2(DefaultPredictor(cfg))


def ultralytics() -> Contender:
    """Through its ``YOLO`` class, and not downscaled."""
    from ultralytics_peer import load_yolo

    yolo, model = load_yolo(), load_yolo().model  # predicting fuses the first one's layers
    from ultralytics.cfg import get_cfg

    model.args = get_cfg()
    batch = {
        "batch_idx": torch.arange(BATCH).repeat_interleave(len(BOXES)),
        "cls": LABELS.repeat(BATCH)[:, None],
        "bboxes": (BOXES / torch.tensor([SIDE] * 4 + [1])).repeat(BATCH, 1),
    }
    return (
        model,
        lambda image: len(yolo(image, imgsz=len(image), verbose=False)[0].obb),
        lambda: model(batch | {"img": _images() / 255})[0].sum(),
    )


def oriented_det() -> Contender:
    """Its smallest model, called as its ``run_inference`` does."""
    from oriented_det.models import RotatedRTMDet

    model = RotatedRTMDet(CLASSES, pretrained_backbone=False)

    @torch.no_grad()
    def predict(image: np.ndarray) -> int:
        return len(model([torch.from_numpy(image).permute(2, 0, 1) / 255])[0]["scores"])

    targets = [{"rboxes": BOXES, "labels": LABELS}] * BATCH
    return model, predict, lambda: sum(model(list(_images() / 255), targets).values())


def mmrotate(config: str) -> Contender:
    """Through ``inference_detector``, whose pipeline resizes to 1024 px."""
    import mmcv

    # MMRotate 1.0.0rc1 predates today's releases, and refuses them by their numbers alone.
    collections.Sequence = collections.abc.Sequence  # type: ignore[attr-defined]
    mmcv.__version__ = "2.0.1"
    import mmdet

    mmdet.__version__ = "3.0.0"
    import mmrotate
    from mmdet.apis import inference_detector, init_detector
    from mmdet.structures import DetDataSample
    from mmengine.structures import InstanceData
    from mmrotate.structures import RotatedBoxes
    from mmrotate.utils import register_all_modules

    register_all_modules()
    path = Path(mmrotate.__file__).parent / ".mim/configs" / config
    model = init_detector(str(path), device="cpu", palette="dota")
    for name, layer in model.named_modules():
        if name in ("bbox_head", "bbox_head_init", "bbox_head_refine.0"):
            layer.init_weights()  # the usual prior, so that random weights find nothing
    sample = DetDataSample(metainfo={"img_shape": (SIDE, SIDE)})
    sample.gt_instances = InstanceData(bboxes=RotatedBoxes(BOXES), labels=LABELS)

    def loss() -> Any:
        batch = {"inputs": list(_images()), "data_samples": [sample.clone() for _ in range(BATCH)]}
        return model.parse_losses(model(**model.data_preprocessor(batch, True), mode="loss"))[0]

    return model, lambda image: len(inference_detector(model, image).pred_instances), loss


CONTENDERS: dict[str, Callable[[], Contender]] = {
    "`surround_nano`": partial(ours, "surround_nano"),
    "`surround_small`": partial(ours, "surround_small"),
    "Ultralytics YOLO26n-OBB": ultralytics,
    "oriented-det RTMDet-tiny": oriented_det,
    "MMRotate RTMDet-R-tiny": partial(mmrotate, "rotated_rtmdet/rotated_rtmdet_tiny-3x-dota.py"),
    "`soba_R50`": partial(ours, "soba_R50"),
    "MMRotate S2ANet-R50": partial(mmrotate, "s2anet/s2anet-le135_r50_fpn_1x_dota.py"),
    "Detectron2 rotated R-CNN, R50": rotated_rcnn,
}

NO_STEP = {
    "MMRotate RTMDet-R-tiny": "needs a GPU",  # for its IoU loss
    "Detectron2 rotated R-CNN, R50": "not timed",  # its matching takes minutes on a CPU
}


def main() -> None:
    """Serve until standard input ends."""
    model, predict, loss = CONTENDERS[sys.argv[1]]()
    optimizer = torch.optim.SGD(model.parameters(), 0.0, 0.9)  # so the weights stay as they are
    for line in sys.stdin:
        verb, _, path = line.strip().partition(" ")
        if model.training != (verb == "step"):
            model.train(verb == "step")
        image, count = cv2.imread(path) if path else None, 0
        start = time.perf_counter()
        if image is None:
            optimizer.zero_grad()
            loss().backward()
            optimizer.step()
        else:
            count = predict(image)
        print("result", time.perf_counter() - start, count, flush=True)


if __name__ == "__main__":
    main()
