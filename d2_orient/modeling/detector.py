"""What all our detectors share: batching, precision, tiling and the guard on their weights."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from detectron2.structures import Instances, RotatedBoxes
from detectron2.utils.registry import Registry
from torch import Tensor, nn
from torch.nn import functional

from .. import geometry, hardware, tiling
from ..data.catalog import classes_of
from ..errors import ConfigError, DataError, WeightsError
from ..loading import completed
from ..tiling import Detections, fit_factor
from .inference import InferenceCopy
from .registry import HEAD_REGISTRY, LOSS_REGISTRY, MATCHER_REGISTRY, lookup
from .targets import Targets

logger = logging.getLogger(__name__)

_GPU_BATCH_PIXELS = 1 << 23  # a CPU gains nothing from batching windows


@dataclass
class Search:
    """How a scene is searched: the keys of ``ORIENT.WINDOW`` and ``ORIENT.TEST``."""

    window: int
    overlap: int
    scales: tuple[float, ...]
    longer_side: int
    score_threshold: float
    candidates: int
    nms_threshold: float
    voting: bool
    detections_per_window: int

    def scales_for(self, height: int, width: int) -> list[float]:
        """The factors by which a scene of this size is resized."""
        return [scale * fit_factor(height, width, self.longer_side) for scale in self.scales]


class OrientedDetector(nn.Module):
    """A dense detector of rotated boxes. A subclass supplies `losses` and `decode`.

    In evaluation, `forward` covers each image with windows, so any size gives the right result.
    """

    pixel_mean: Tensor
    pixel_std: Tensor

    @configurable
    def __init__(
        self,
        *,
        backbone: Backbone,
        head: nn.Module,
        matcher: Any,
        loss: Any,
        classes: Sequence[str],
        search: Search,
        pixel_mean: Sequence[float],
        pixel_std: Sequence[float],
        precision: str = "auto",
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = head
        self.matcher = matcher
        self.loss = loss
        self.classes = tuple(classes)
        self.search = search
        self.precision = precision
        self.register_buffer("pixel_mean", torch.tensor(pixel_mean).float().view(-1, 1, 1))
        self.register_buffer("pixel_std", torch.tensor(pixel_std).float().view(-1, 1, 1))
        self.has_weights = False
        self._inference: InferenceCopy | None = None
        self._warned: set[str] = set()
        self.register_load_state_dict_post_hook(_check_loaded)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        """Refuses ``MODEL.WEIGHTS`` of other classes or another model."""
        cfg = completed(cfg)
        keys = cfg.ORIENT
        if not keys.CLASSES and cfg.DATASETS.TRAIN:
            keys.CLASSES = classes_of(cfg.DATASETS.TRAIN[0])
        if not keys.CLASSES:
            raise ConfigError("no classes: set MODEL.WEIGHTS, DATASETS.TRAIN or ORIENT.CLASSES")
        build_backbone = lookup(BACKBONE_REGISTRY, cfg.MODEL.BACKBONE.NAME, "MODEL.BACKBONE.NAME")
        backbone = build_backbone(cfg, ShapeSpec(channels=len(cfg.MODEL.PIXEL_MEAN)))
        return {
            "backbone": backbone,
            "head": cls._part(cfg, HEAD_REGISTRY, "HEAD")(cfg, backbone.output_shape()),
            "matcher": cls._part(cfg, MATCHER_REGISTRY, "MATCHER")(cfg),
            "loss": cls._part(cfg, LOSS_REGISTRY, "LOSS")(cfg),
            "classes": keys.CLASSES,
            "search": Search(
                window=keys.WINDOW.SIZE,
                overlap=keys.WINDOW.OVERLAP,
                scales=tuple(scale * (keys.INPUT.SCALE or 1) for scale in keys.TEST.SCALES),
                longer_side=keys.INPUT.LONGER_SIDE,
                score_threshold=keys.TEST.SCORE_THRESHOLD,
                candidates=keys.TEST.CANDIDATES,
                nms_threshold=keys.TEST.NMS_THRESHOLD,
                voting=keys.TEST.VOTING,
                detections_per_window=keys.TEST.DETECTIONS_PER_WINDOW,
            ),
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
            "precision": keys.PRECISION,
        }

    @classmethod
    def _part(cls, cfg: CfgNode, registry: Registry, node: str) -> Any:
        """A registered part. One that names its ``detector`` is refused by the others."""
        name, key = cfg.ORIENT[node].NAME, f"ORIENT.{node}.NAME"
        part = lookup(registry, name, key)
        owner = getattr(part, "detector", cls.__name__)
        if owner not in (base.__name__ for base in cls.__mro__):
            raise ConfigError(f"{key} is {name}, which is a part of {owner}, not of {cls.__name__}")
        return part

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return self.pixel_mean.device

    def train(self, mode: bool = True) -> Self:
        """Also drops the copy that predicts, which so follows any change to the model."""
        self._inference = None
        return super().train(mode)

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        self._inference = None  # the weights are moving to another device
        return super()._apply(fn, recurse)

    def losses(self, outputs: Any, targets: Targets) -> dict[str, Tensor]:
        """The named losses of the head's outputs."""
        raise NotImplementedError

    def decode(self, outputs: Any, image: int, height: int, width: int) -> Detections:
        """One image's boxes above the score threshold, before NMS. Beyond this size is padding."""
        raise NotImplementedError

    def forward(self, batched_inputs: list[dict[str, Any]]) -> Any:
        """Losses in training; otherwise ``{"instances": Instances}`` for each input."""
        if self.training:
            self.has_weights = True
            images = self.batch([sample["image"] for sample in batched_inputs])
            return self.losses(self.network(images), self.targets(batched_inputs, images))
        if not self.has_weights:
            raise WeightsError(
                "the model has no trained weights: set MODEL.WEIGHTS to a checkpoint"
            )
        with torch.no_grad():
            return [{"instances": self._predict(sample)} for sample in batched_inputs]

    def batch(self, images: Sequence[Tensor]) -> Tensor:
        """Normalise ``Tensor[3, h, w]`` images and pad them into one batch on the device."""
        step = max(1, self.backbone.size_divisibility)
        height, width = (-(-max(image.shape[d] for image in images) // step) * step for d in (1, 2))
        batch = self.pixel_mean.new_zeros(len(images), height, width, 3).permute(0, 3, 1, 2)
        for slot, image in zip(batch, images, strict=True):
            region = slot[:, : image.shape[1], : image.shape[2]]
            region.copy_(image.to(self.device, non_blocking=True))
            region.sub_(self.pixel_mean).div_(self.pixel_std)
        return batch

    def network(self, images: Tensor) -> Any:
        """The head's dense outputs for a `batch`."""
        with hardware.autocast(self.device, self.precision):
            return self.head(self.backbone(images))

    def targets(self, batched_inputs: list[dict[str, Any]], images: Tensor) -> Targets:
        """Gather the labels of the inputs that make up the `batch` `images`."""
        ignore = torch.ones(len(images), *images.shape[2:], dtype=torch.bool)
        for slot, sample in zip(ignore, batched_inputs, strict=True):
            height, width = sample["image"].shape[1:]
            slot[:height, :width] = sample.get("ignore", False)
        labels = [sample["instances"] for sample in batched_inputs]
        if not all(isinstance(label.gt_boxes, RotatedBoxes) for label in labels):
            raise DataError("gt_boxes must be RotatedBoxes: use d2_orient.RotatedDatasetMapper")
        boxes = geometry.canonical(torch.cat([label.gt_boxes.tensor for label in labels]))
        classes = torch.cat([label.gt_classes for label in labels])
        owners = torch.repeat_interleave(torch.tensor([len(label) for label in labels])).to(
            boxes.device
        )
        real = boxes.isfinite().all(1) & (boxes[:, 3] > 0)
        columns = boxes[real], classes[real], owners[real], ignore
        return Targets(*(column.to(self.device, non_blocking=column.is_cpu) for column in columns))

    def _predict(self, sample: dict[str, Any]) -> Instances:
        image = sample["image"]
        if image.ndim != 3 or len(image) != 3 or not image.numel():
            raise DataError(f"expected an image of 3 bands, got a tensor of {list(image.shape)}")
        if image.dtype != torch.uint8 and not image.max() <= 255:
            raise DataError(f"expected 8-bit values, but the image reaches {image.max():g}")
        height, width = sample.get("height", image.shape[1]), sample.get("width", image.shape[2])
        if (height, width) != image.shape[1:]:
            self._warn_once("Images arrive resized. Set INPUT.MIN_SIZE_TEST to 0 for full detail.")
        parts = []
        for scale in self.search.scales_for(*image.shape[1:]):
            scene = _resized(image, scale)
            for found, rank in self._search(scene):
                parts.append(
                    (found.stretched(width / scene.shape[2], height / scene.shape[1]), rank)
                )
        boxes, scores, classes = tiling.merge(parts, self.search.nms_threshold)
        return Instances(
            (height, width), pred_boxes=RotatedBoxes(boxes), scores=scores, pred_classes=classes
        )

    def _search(self, scene: Tensor) -> Iterator[tuple[Detections, Tensor]]:
        height, width = scene.shape[1:]
        windows = tiling.cover(height, width, self.search.window, self.search.overlap)
        step = max(1, _GPU_BATCH_PIXELS // self.search.window**2) if self.pixel_mean.is_cuda else 1
        for start in range(0, len(windows), step):
            group = windows[start : start + step]
            outputs = self._infer(self.batch([scene[:, w.y0 : w.y1, w.x0 : w.x1] for w in group]))
            for index, window in enumerate(group):
                found = self.decode(outputs, index, window.y1 - window.y0, window.x1 - window.x0)
                yield tiling.place_in_scene(
                    self._select(found), window, height, width, self.search.overlap
                )

    def _infer(self, images: Tensor) -> Any:
        """`network`, through a copy that is optimised for prediction."""
        if self._inference is None or not self._inference.current:
            side = max(64, self.backbone.size_divisibility)
            probe = (
                torch.linspace(0, 999, 3 * side**2, device=self.device).sin().view(1, 3, side, side)
            )
            winograd = images.is_cpu and not hardware.uses_bf16(self.device, self.precision)
            self._inference = InferenceCopy(
                nn.Sequential(self.backbone, self.head), probe, winograd
            )
        with hardware.autocast(self.device, self.precision):
            return self._inference.network(images)

    def _select(self, found: Detections) -> Detections:
        search = self.search
        found = found.take(found.boxes[:, 3] > 0)
        if len(found.scores) > search.candidates:
            self._warn_once("ORIENT.TEST.CANDIDATES cut off a window's lowest-scoring boxes.")
            found = found.take(found.scores.topk(search.candidates).indices)
        arguments = found.boxes, found.scores, search.nms_threshold, found.classes
        if search.voting:
            kept, boxes = geometry.nms_with_voting(*arguments)
            found = found.take(kept)._replace(boxes=boxes)
        else:
            found = found.take(geometry.nms(*arguments))
        if len(found.scores) > search.detections_per_window:
            self._warn_once(
                "ORIENT.TEST.DETECTIONS_PER_WINDOW cut off a window's lowest-scoring boxes."
            )
        return found.take(slice(search.detections_per_window))

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            logger.warning(message)


def _resized(image: Tensor, scale: float) -> Tensor:
    if scale == 1:
        return image
    size = [max(1, round(side * scale)) for side in image.shape[1:]]
    return functional.interpolate(image[None].float(), size, mode="bilinear")[0]


def _check_loaded(model: OrientedDetector, keys: Any) -> None:
    """Detectron2's checkpointer only warns of tensors that do not fit, and leaves them random."""
    if misfits := [*keys.missing_keys, *keys.unexpected_keys]:
        raise WeightsError(
            f"these weights are for other classes or another model: {len(misfits)} tensors "
            f"do not fit, such as {misfits[0]}"
        )
    model.has_weights, model._inference = True, None
