"""What all our detectors share: batching, precision, and a search of any image in windows."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, Self

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.data import Metadata
from detectron2.modeling import META_ARCH_REGISTRY, Backbone, build_model
from detectron2.structures import Instances, RotatedBoxes
from torch import Tensor, nn

from .. import geometry
from ..checkpoint import DESCRIPTION
from ..config import describe
from ..errors import ConfigError, DataError
from ..system import hardware
from ..tiling import Detections, SceneInput, Search
from .building import build_backbone, model_config, part_of
from .conversions import as_instances, as_pixels
from .depthwise import FastDepthwiseGradients
from .guard import WeightsGuard
from .registry import HEAD_REGISTRY, LOSS_REGISTRY, MATCHER_REGISTRY, lookup
from .runners import Runner, TorchRunner
from .targets import Targets, score_ceilings

logger = logging.getLogger(__name__)

_GPU_BATCH_PIXELS = 1 << 23
_NOTHING_IGNORED = torch.tensor(False)


class OrientedDetector(nn.Module):
    """A dense detector of rotated boxes. A subclass supplies `losses` and `decode`.

    In evaluation, `forward` covers each image with windows, so any size gives the right result.
    """

    pixel_mean: Tensor
    pixel_std: Tensor
    headed: tuple[int, ...] = ()  # the classes to which `refine` gives a front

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
        description: dict[str, Any] | None = None,
        guard: WeightsGuard | None = None,
    ) -> None:
        """The `description` goes into each state dict, so that any checkpointer saves it."""
        super().__init__()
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
        self.description = description
        self.guard = guard or WeightsGuard()
        self.runner: Runner = TorchRunner()
        self._resized_before = False
        self._gpu_batch_pixels = _GPU_BATCH_PIXELS
        self.register_load_state_dict_post_hook(_note_loaded)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        """Builds the parts that the config names, once it is resolved."""
        cfg, misfit = model_config(cfg)
        backbone = cls.adapted_backbone(cfg, build_backbone(cfg))
        return cls.settings(cfg) | {
            "backbone": backbone,
            "head": part_of(cls, cfg, HEAD_REGISTRY)(cfg, backbone.output_shape()),
            "matcher": part_of(cls, cfg, MATCHER_REGISTRY)(cfg),
            "loss": part_of(cls, cfg, LOSS_REGISTRY)(cfg),
            "description": describe(cfg),
            "guard": WeightsGuard(misfit),
        }

    @classmethod
    def adapted_backbone(cls, cfg: CfgNode, backbone: Backbone) -> Backbone:
        """`backbone` under any neck that the detector's heads need on it."""
        return backbone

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

    @property
    def metadata(self) -> Metadata:
        """The classes, as Detectron2's ``Visualizer`` takes them."""
        return Metadata(thing_classes=list(self.classes))

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return self.pixel_mean.device

    @property
    def batch_pixels(self) -> int:
        """How many to predict on at once. A CPU gains nothing from batching windows."""
        return self._gpu_batch_pixels if self.pixel_mean.is_cuda else 0

    def train(self, mode: bool = True) -> Self:
        """Evaluation is refused for weights of other classes or another model."""
        if not mode:
            self.guard.check_fit()
        if isinstance(self.runner, TorchRunner):
            self.runner = TorchRunner()  # frees the fused copy
        return super().train(mode)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self.description and hasattr(destination, "_metadata"):
            destination._metadata[prefix[:-1]][DESCRIPTION] = self.description

    def _load_from_state_dict(self, state: Any, prefix: str, metadata: Any, *rest: Any) -> None:
        super()._load_from_state_dict(state, prefix, metadata, *rest)
        classes = metadata.get(DESCRIPTION, {}).get("classes", self.classes)
        if tuple(classes) != self.classes:
            self.guard.misfit = f"the weights are for the classes {classes}, not {self.classes}"

    def losses(self, outputs: Any, targets: Targets) -> dict[str, Tensor]:
        """The named losses of the head's outputs."""
        raise NotImplementedError

    def decode(self, outputs: Any, image: int, height: int, width: int) -> Detections:
        """One image's boxes above the score threshold, before NMS. Beyond this size is padding."""
        raise NotImplementedError

    def refine(self, outputs: Any, image: int, found: Detections) -> Detections:
        """A last look at one image's boxes after NMS. They come, and go back, on the CPU."""
        return found

    def objects(self, outputs: Any, image: int, height: int, width: int) -> Detections:
        """One image's boxes on the CPU: decoded, suppressed and refined."""
        found = self.decode(outputs, image, height, width).to("cpu")
        return self.refine(outputs, image, self.search.selected(found))

    def to_tensors(self, outputs: Any) -> tuple[dict[str, Tensor], Any]:
        """For export: what `decode` needs of the outputs, as named tensors and a plain layout."""
        raise ConfigError(f"{type(self).__name__} needs to_tensors and from_tensors to be exported")

    def from_tensors(self, tensors: dict[str, Tensor], layout: Any, height: int, width: int) -> Any:
        """The reverse of `to_tensors`, for a batch of this size."""
        raise NotImplementedError

    def forward(self, batched_inputs: list[dict[str, Any]]) -> Any:
        """Losses in training; otherwise ``instances`` and their ``class_names`` for each input.

        There, an ``image`` may also be `Pixels`, with an optional ``pixel_size``, ``progress``
        and ``area``.
        """
        if self.training:
            self.guard.trust()
            images = self.batch([sample["image"] for sample in batched_inputs])
            return self.losses(self.network(images), self.targets(batched_inputs, images))
        self.guard.check()
        scenes = list(map(self._scene_input, batched_inputs))
        with torch.no_grad(), self.runner.prepared(self):
            results = self.search.run(scenes, self._detect, self.batch_pixels)
        return [
            self._output(sample, *scene.size, *result)
            for sample, scene, result in zip(batched_inputs, scenes, results, strict=True)
        ]

    def batch(self, images: Sequence[Tensor]) -> Tensor:
        """Normalise ``Tensor[bands, h, w]`` images and pad them into one batch on the device."""
        step = max(1, self.backbone.size_divisibility)
        height, width = (-(-max(image.shape[d] for image in images) // step) * step for d in (1, 2))
        batch = self.pixel_mean.new_zeros(len(images), height, width, len(self.pixel_mean))
        moved = [image.to(self.device, non_blocking=True).permute(1, 2, 0) for image in images]
        at_once = not batch.is_cpu and len({image.shape for image in moved}) == 1
        parts = [(batch, torch.stack(moved))] if at_once else zip(batch, moved, strict=True)
        for slot, pixels in parts:
            rows, columns = pixels.shape[-3:-1]
            region = slot[..., :rows, :columns, :].copy_(pixels)
            # Row by row this runs on vector instructions, which three values at a time would not.
            mean, std = (v.flatten().repeat(columns) for v in (self.pixel_mean, self.pixel_std))
            region.flatten(-2).sub_(mean).div_(std)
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
        ignore = torch.ones(len(images), *images.shape[2:], dtype=torch.bool, device=self.device)
        for slot, sample in zip(ignore, batched_inputs, strict=True):
            height, width = sample["image"].shape[1:]
            slot[:height, :width].copy_(sample.get("ignore", _NOTHING_IGNORED), non_blocking=True)
        labels = [sample["instances"] for sample in batched_inputs]
        if not all(isinstance(label.gt_boxes, RotatedBoxes) for label in labels):
            raise DataError("gt_boxes must be RotatedBoxes: use d2_orient.RotatedDatasetMapper")
        boxes = geometry.canonical(torch.cat([label.gt_boxes.tensor for label in labels]))
        classes = torch.cat([label.gt_classes for label in labels])
        owners = torch.repeat_interleave(torch.tensor([len(label) for label in labels])).to(
            boxes.device
        )
        fronts = torch.cat(list(map(_fronts, labels)))
        real = boxes.isfinite().all(1) & (boxes[:, 3] > 0)
        columns = boxes[real], classes[real], owners[real], fronts[real]
        boxes, classes, owners, fronts = (self._moved(column) for column in columns)
        ceilings = score_ceilings(batched_inputs, images)
        return Targets(boxes, classes, owners, ignore, ceilings, fronts)

    def _moved(self, tensor: Tensor) -> Tensor:
        """From pinned memory, a copy does not wait for the GPU's work."""
        pin = tensor.is_cpu and self.device.type == "cuda"
        return (tensor.pin_memory() if pin else tensor).to(self.device, non_blocking=pin)

    def _scene_input(self, sample: dict[str, Any]) -> SceneInput:
        image = sample["image"]
        if isinstance(image, Tensor):
            image = as_pixels(image, self.pixel_mean, self.eight_bit, self.value_range)
        return SceneInput(
            image, sample.get("pixel_size"), sample.get("progress"), sample.get("area")
        )

    def _detect(self, windows: Sequence[np.ndarray]) -> list[Detections]:
        """A batch that the GPU has no room for is halved, as are all later ones."""
        area, found = windows[0].shape[0] * windows[0].shape[1], list[Detections]()
        with hardware.memory_advice("lower ORIENT.WINDOW.SIZE"):
            while rest := windows[len(found) :]:
                batch = rest[: max(1, self._gpu_batch_pixels // area)]
                try:
                    found += self._detect_batch(batch)
                except torch.OutOfMemoryError:
                    if len(batch) == 1:
                        raise
                    self._gpu_batch_pixels = len(batch) // 2 * area
        return found

    def _detect_batch(self, windows: Sequence[np.ndarray]) -> list[Detections]:
        outputs = self.runner(self, windows)
        height, width = windows[0].shape[:2]
        return [self.objects(outputs, index, height, width) for index in range(len(windows))]

    def _output(
        self, sample: dict[str, Any], rows: int, columns: int, found: Detections, stretch: float
    ) -> dict[str, Any]:
        height, width = sample.get("height", rows), sample.get("width", columns)
        if (height, width) != (rows, columns) and not self._resized_before:
            self._resized_before = True
            logger.warning("Images arrive resized. Set INPUT.MIN_SIZE_TEST to 0 for full detail.")
        if self.headed and found.fronts is None:  # as when every window is blank
            found = found._replace(fronts=torch.zeros(len(found.scores), 2))
        instances = as_instances(found, (height, width), (width / columns, stretch * height / rows))
        return {"instances": instances.to(self.device), "class_names": self.classes}


def build_detector(cfg: CfgNode) -> OrientedDetector:
    """Detectron2's ``build_model``, with clear errors. It loads no checkpoint."""
    lookup(META_ARCH_REGISTRY, cfg.MODEL.META_ARCHITECTURE, "MODEL.META_ARCHITECTURE")
    if cfg.MODEL.DEVICE.startswith("cuda") and not torch.cuda.is_available():
        raise ConfigError("MODEL.DEVICE is cuda, but PyTorch sees no GPU")
    return build_model(cfg)


def _fronts(label: Instances) -> Tensor:
    unknown = not label.has("gt_fronts")
    return label.gt_boxes.tensor.new_zeros(len(label), 2) if unknown else label.gt_fronts


def _note_loaded(model: OrientedDetector, keys: Any) -> None:
    own = tuple(model.state_dict())  # in a wrapped model, the missing keys have a prefix
    model.guard.loaded(name for name in keys.missing_keys if name.endswith(own))
