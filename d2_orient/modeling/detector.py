"""What all our detectors share: batching, precision, tiling and the guard on their weights."""

import logging
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, Self

import cv2
import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, META_ARCH_REGISTRY, Backbone, build_model
from detectron2.structures import Instances, RotatedBoxes
from detectron2.utils.registry import Registry
from torch import Tensor, nn

from .. import geometry, hardware
from ..data.catalog import classes_of_all
from ..data.rasters.bands import check_values
from ..errors import ConfigError, DataError, WeightsError
from ..loading import completed
from ..tiling import Detections, Pixels, Search, Subject
from .depthwise import FastDepthwiseGradients
from .inference import InferenceCopy
from .registry import HEAD_REGISTRY, LOSS_REGISTRY, MATCHER_REGISTRY, lookup
from .targets import Targets

logger = logging.getLogger(__name__)

_GPU_BATCH_PIXELS = 1 << 23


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
        eight_bit: bool = True,
        value_range: Sequence[float] = (0.0, 255.0),
        precision: str = "auto",
    ) -> None:
        super().__init__()
        hardware.keep_freed_memory()
        self.backbone = backbone
        self.head = head
        self.matcher = matcher
        self.loss = loss
        self.classes = tuple(classes)
        self.search = search
        self.eight_bit = eight_bit
        self.value_range = value_range
        self.precision = precision
        self.register_buffer("pixel_mean", torch.tensor(pixel_mean).float().view(-1, 1, 1))
        self.register_buffer("pixel_std", torch.tensor(pixel_std).float().view(-1, 1, 1))
        self.has_weights = False
        self.runtime: Callable[[Sequence[np.ndarray]], Any] | None = None  # an export's network
        self._inference: InferenceCopy | None = None
        self._warned: set[str] = set()
        self.register_load_state_dict_post_hook(_check_loaded)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        """Refuses ``MODEL.WEIGHTS`` of other classes or another model."""
        order, cfg = cfg.INPUT.FORMAT, completed(cfg)
        if order != cfg.INPUT.FORMAT:
            raise ConfigError(
                f"a model of {len(cfg.MODEL.PIXEL_MEAN)} bands needs INPUT.FORMAT "
                f"{cfg.INPUT.FORMAT}, or DefaultPredictor reorders them; load_config sets it"
            )
        keys = cfg.ORIENT
        keys.CLASSES = keys.CLASSES or classes_of_all(cfg.DATASETS.TRAIN)
        if not keys.CLASSES:
            raise ConfigError("no classes: set MODEL.WEIGHTS, DATASETS.TRAIN or ORIENT.CLASSES")
        build_backbone = lookup(BACKBONE_REGISTRY, cfg.MODEL.BACKBONE.NAME, "MODEL.BACKBONE.NAME")
        backbone = build_backbone(cfg, ShapeSpec(channels=len(cfg.MODEL.PIXEL_MEAN)))
        return {
            "backbone": backbone,
            "head": cls._part(cfg, HEAD_REGISTRY, "HEAD")(cfg, backbone.output_shape()),
            "matcher": cls._part(cfg, MATCHER_REGISTRY, "MATCHER")(cfg),
            "loss": cls._part(cfg, LOSS_REGISTRY, "LOSS")(cfg),
        } | cls.settings(cfg)

    @classmethod
    def settings(cls, cfg: CfgNode) -> dict[str, Any]:
        """The arguments that an export needs too, as they are not parts of its graph."""
        return {
            "classes": cfg.ORIENT.CLASSES,
            "search": Search.from_config(cfg),
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
            "eight_bit": cfg.ORIENT.INPUT.DTYPE in ("", "uint8"),
            "value_range": cfg.ORIENT.INPUT.RANGE,
            "precision": cfg.ORIENT.PRECISION,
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

    @property
    def batch_pixels(self) -> int:
        """How many to predict on at once. A CPU gains nothing from batching windows."""
        return _GPU_BATCH_PIXELS if self.pixel_mean.is_cuda else 0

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

    def refine(self, outputs: Any, image: int, found: Detections) -> Detections:
        """A last look at one image's boxes after NMS. They come, and go back, on the CPU."""
        return found

    def to_tensors(self, outputs: Any) -> tuple[dict[str, Tensor], Any]:
        """For export: what `decode` needs of the outputs, as named tensors and a plain layout."""
        raise ConfigError(f"{type(self).__name__} needs to_tensors and from_tensors to be exported")

    def from_tensors(self, tensors: dict[str, Tensor], layout: Any, height: int, width: int) -> Any:
        """The reverse of `to_tensors`, for a batch of this size."""
        raise NotImplementedError

    def forward(self, batched_inputs: list[dict[str, Any]]) -> Any:
        """Losses in training; otherwise ``{"instances": Instances}`` for each input.

        There, an ``image`` may also be `Pixels`, with an optional ``pixel_size`` and ``progress``.
        """
        if self.training:
            self.has_weights = True
            images = self.batch([sample["image"] for sample in batched_inputs])
            return self.losses(self.network(images), self.targets(batched_inputs, images))
        if not self.has_weights:
            raise WeightsError(
                "the model has no trained weights: set MODEL.WEIGHTS to a checkpoint"
            )
        subjects = [
            Subject(self._pixels(sample["image"]), sample.get("pixel_size"), sample.get("progress"))
            for sample in batched_inputs
        ]
        with torch.no_grad(), hardware.one_thread() if self.runtime else nullcontext():
            results = self.search.run(subjects, self._detect, self.batch_pixels)
        return [
            {"instances": self._instances(sample, *subject.size, *result)}
            for sample, subject, result in zip(batched_inputs, subjects, results, strict=True)
        ]

    def batch(self, images: Sequence[Tensor]) -> Tensor:
        """Normalise ``Tensor[bands, h, w]`` images and pad them into one batch on the device."""
        step = max(1, self.backbone.size_divisibility)
        height, width = (-(-max(image.shape[d] for image in images) // step) * step for d in (1, 2))
        batch = self.pixel_mean.new_zeros(len(images), height, width, len(self.pixel_mean))
        for slot, image in zip(batch, images, strict=True):
            rows, columns = image.shape[1:]
            region = slot[:rows, :columns]
            region.copy_(image.to(self.device, non_blocking=True).permute(1, 2, 0))
            # Row by row this runs on vector instructions, which three values at a time would not.
            mean, std = (v.flatten().repeat(columns) for v in (self.pixel_mean, self.pixel_std))
            region.flatten(1).sub_(mean).div_(std)
        return batch.permute(0, 3, 1, 2)

    def network(self, images: Tensor) -> Any:
        """The head's dense outputs for a `batch`."""
        strides = [shape.stride for shape in self.backbone.output_shape().values()]
        # In bf16, oneDNN gives a strided kernel wrong gradients over a map of one column.
        narrow = images.is_cpu and 2 * images.shape[3] <= max(strides)
        with (
            hardware.autocast(self.device, "float32" if narrow else self.precision),
            FastDepthwiseGradients() if self.training and images.is_cpu else nullcontext(),
        ):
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

    def _instances(
        self, sample: dict[str, Any], rows: int, columns: int, found: Detections, stretch: float
    ) -> Instances:
        height, width = sample.get("height", rows), sample.get("width", columns)
        if (height, width) != (rows, columns):
            self._warn_once("Images arrive resized. Set INPUT.MIN_SIZE_TEST to 0 for full detail.")
        boxes, scores, classes = found
        instances = Instances((height, width), scores=scores, pred_classes=classes)
        if (factors := (width / columns, stretch * height / rows)) != (1, 1):
            # A stretched rectangle is no rectangle, so its exact corners are kept too.
            quads = geometry.boxes_to_polygons(boxes.double()) * torch.tensor(factors)
            instances.pred_quads, boxes = quads, geometry.polygons_to_boxes(quads).float()
        instances.pred_boxes = RotatedBoxes(geometry.canonical(boxes))
        return instances.to(self.device)

    def _pixels(self, image: Tensor | Pixels) -> Pixels:
        if not isinstance(image, Tensor):
            return image
        bands = len(self.pixel_mean)
        if image.ndim == 3 and (len(image), bands) == (1, 3):
            image = image.repeat(3, 1, 1)
        if image.ndim != 3 or len(image) != bands or not image.numel():
            raise DataError(
                f"expected an image of {bands} bands, got a tensor of {list(image.shape)}"
            )
        pixels = image.permute(1, 2, 0).cpu()
        if pixels.dtype == torch.uint8:
            return pixels.numpy()
        pixels = pixels.float()
        sample = pixels[:: 1 + len(pixels) // 32, :: 1 + pixels.shape[1] // 32].numpy()
        if not self.eight_bit or (sample % 1).any():  # whole numbers may just be a dark picture
            check_values(sample, self.value_range, "the image")
        if not self.eight_bit:
            return pixels.where(pixels.isfinite(), self.pixel_mean.flatten().cpu()).numpy()
        # As bytes, the image is resampled exactly as its file would be.
        values = pixels.contiguous().flatten(1).numpy()
        lowest, highest = (value.item() for value in torch.from_numpy(values).aminmax())
        if not -1 < lowest <= highest <= 255:
            raise DataError(f"expected 8-bit values, but the image has {lowest:g} to {highest:g}")
        return cv2.convertScaleAbs(values).reshape(pixels.shape)

    def _detect(self, windows: Sequence[np.ndarray]) -> list[Detections]:
        with hardware.memory_advice("lower ORIENT.WINDOW.SIZE"):
            if self.runtime:
                outputs = self.runtime(windows)
            else:
                images = [torch.from_numpy(window).permute(2, 0, 1) for window in windows]
                outputs = self._infer(self.batch(images))
        height, width = windows[0].shape[:2]
        decoded = (self.decode(outputs, index, height, width) for index in range(len(windows)))
        return [
            self.refine(outputs, index, self._select(found.to("cpu")))
            for index, found in enumerate(decoded)
        ]

    def _infer(self, images: Tensor) -> Any:
        """`network`, through a copy that is optimised for prediction."""
        if self._inference is None or not self._inference.current:
            side = max(64, self.backbone.size_divisibility)
            probe = torch.linspace(0, 999, images.shape[1] * side**2, device=self.device)
            probe = probe.sin().view(1, -1, side, side)
            bf16 = hardware.uses_bf16(self.device, self.precision)
            self._inference = InferenceCopy(nn.Sequential(self.backbone, self.head), probe, bf16)
        with hardware.autocast(self.device, self.precision):
            return self._inference.network(images)

    def _select(self, found: Detections) -> Detections:
        search = self.search
        found = found.take(found.boxes[:, 3] > 0)
        if 0 < search.candidates < len(found.scores):
            self._warn_once("ORIENT.TEST.CANDIDATES cut off a window's lowest-scoring boxes.")
            found = found.take(found.scores.topk(search.candidates).indices)
        arguments = found.boxes, found.scores, search.nms_threshold, found.classes
        if search.voting:
            kept, boxes = geometry.nms_with_voting(*arguments)
            found = found.take(kept)._replace(boxes=boxes)
        else:
            found = found.take(geometry.nms(*arguments))
        if 0 < search.detections_per_window < len(found.scores):
            self._warn_once(
                "ORIENT.TEST.DETECTIONS_PER_WINDOW cut off a window's lowest-scoring boxes."
            )
            found = found.take(slice(search.detections_per_window))
        return found

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            logger.warning(message)


def build_detector(cfg: CfgNode) -> OrientedDetector:
    """Detectron2's ``build_model``, with clear errors. It loads no checkpoint."""
    lookup(META_ARCH_REGISTRY, cfg.MODEL.META_ARCHITECTURE, "MODEL.META_ARCHITECTURE")
    if cfg.MODEL.DEVICE.startswith("cuda") and not torch.cuda.is_available():
        raise ConfigError("MODEL.DEVICE is cuda, but PyTorch sees no GPU")
    return build_model(cfg)


def _check_loaded(model: OrientedDetector, keys: Any) -> None:
    """Detectron2's checkpointer only warns of tensors that do not fit, and leaves them random."""
    if misfits := [*keys.missing_keys, *keys.unexpected_keys]:
        raise WeightsError(
            f"these weights are for other classes or another model: {len(misfits)} tensors "
            f"do not fit, such as {misfits[0]}"
        )
    model.has_weights, model._inference = True, None
