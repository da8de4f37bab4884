"""A graph from one image to its final boxes, traced from the code that `predict` runs.

Only the cutting of the image is written for it, since a scene search does that with OpenCV.
"""

import json
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from .. import geometry
from ..errors import OrientError
from ..modeling import OrientedDetector
from ..modeling.fusing import probe_of, without_norms
from ..tiling import Detections
from ..tiling.packing import packed, rounded_up, unpacked
from .exported import EXPORT_VERSION, METADATA_KEY
from .runtimes import RUNTIMES
from .tracing import traced

_DESCRIBED = "classes", "bands"
_SAME_BOX, _LEAST_AGREEMENT = 0.99, 0.9


@torch.no_grad()
def write_standalone(
    path: Path, detector: OrientedDetector, contents: dict[str, Any], image: np.ndarray
) -> tuple[int, int]:
    """Export a detector on the CPU, with its description in `contents`, for images like `image`.

    Returns how many of PyTorch's boxes in that image the file gives, and how many there are.
    """
    own = contents["class_thresholds"] or [0] * len(detector.classes)
    thresholds = [threshold or contents["score_threshold"] for threshold in own]
    graph = Standalone(detector, thresholds).eval()
    graph.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    # The tracer takes a side of 1 for a constant, so the example has none at any level.
    side = round(64 * 2**detector.search.pyramid.levels / min(1, detector.search.resize.scale))
    example = torch.from_numpy(image).new_empty(side + 37, side + 107, image.shape[2])
    model = traced(graph, example, dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC), graph.outputs)
    metadata = {key: contents[key] for key in _DESCRIBED} | {
        "export_version": EXPORT_VERSION,
        "standalone": True,
        "largest_side": detector.search.window,
        "thresholds": thresholds,
    }
    model.metadata_props.add(key=METADATA_KEY, value=json.dumps(metadata))
    data = model.SerializeToString()

    found = torch.from_numpy(RUNTIMES["onnxruntime"](data, "float32")(image)["boxes"])
    expected, *_ = graph(torch.from_numpy(image))
    agreed = int((geometry.pairwise_iou(expected, found) > _SAME_BOX).any(1).sum())
    if agreed + 1 < _LEAST_AGREEMENT * max(len(expected), len(found)):
        raise OrientError("the export's boxes differ from PyTorch's, so it was not saved")
    path.write_bytes(data)
    return agreed, len(expected)


class Standalone(nn.Module):
    """Takes ``[height, width, bands]`` of up to a window, and gives the `outputs`, best first."""

    thresholds: Tensor

    def __init__(self, detector: OrientedDetector, thresholds: list[float]) -> None:
        """`thresholds` are the least score of each class."""
        super().__init__()
        self.detector, self.search = detector, detector.search
        probe = probe_of(
            len(detector.pixel_mean), detector.backbone.size_divisibility, detector.device
        )
        # A runtime does not fold norms into kernels that two calls share.
        self.network = without_norms(nn.Sequential(detector.backbone, detector.head), probe)
        self.register_buffer("thresholds", torch.tensor(thresholds))
        self.outputs = ["boxes", "scores", "classes", *["headings"] * bool(detector.headed)]

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        """The outputs."""
        whole_numbers, mean = self.detector.eight_bit, self.detector.pixel_mean
        levels = [image.permute(2, 0, 1)[None].float()]
        if image.is_floating_point():
            levels[0] = levels[0].where(levels[0].isfinite(), mean)
        for _ in range(1, self.search.pyramid.levels):
            levels.append(_averaged(levels[-1], 2, whole_numbers))
        parts = []
        for scale in self.search.scales:
            factor = _Factor(
                scale * self.search.resize.scale, self.search.resize.longer_side, image
            )
            resized = [factor.resized(pixels, whole_numbers) for pixels in levels]
            fill = mean.floor() if whole_numbers and not factor.changes else mean
            for level, found in enumerate(self._found(resized, fill)):
                found = found.take(self.search.pyramid.reports(level, found.boxes))
                parts.append((found.scaled(2**level / factor.value), found.scores))
        found = self.search.merged(parts) if parts[1:] else parts[0][0].best_first()
        found = self.search.limited(found)
        found = found.take(found.scores >= self.thresholds[found.classes])
        boxes, scores, classes, fronts = found.take(
            geometry.under_one_class(found.boxes, found.classes)
        )
        boxes = geometry.canonical(boxes)
        return (
            boxes,
            scores,
            classes,
            *([] if fronts is None else [geometry.headings(boxes, fronts)]),
        )

    def _found(self, levels: list[Tensor], fill: Tensor) -> Iterator[Detections]:
        """On each level. Those after the first share a sheet."""
        least = self.search.window * self.search.padded
        for parts in filter(None, (levels[:1], levels[1:])):
            places, size = packed([(part.shape[3], part.shape[2]) for part in parts])
            if not (least or parts[1:]):
                yield self._detect(parts[0])
                continue
            width, height = (
                torch.sym_max(s, least) for s in (size if parts[1:] else places[0].size)
            )
            margins = ((x0, width - x1, y0, height - y1) for x0, y0, x1, y1 in places)
            found = self._detect(sum(map(functional.pad, (p - fill for p in parts), margins), fill))
            yield from (unpacked(found, place) for place in places)

    def _detect(self, pixels: Tensor) -> Detections:
        detector, (height, width) = self.detector, pixels.shape[2:]
        step = max(1, detector.backbone.size_divisibility)
        right, bottom = (rounded_up(side, step) - side for side in (width, height))
        pixels = (pixels - detector.pixel_mean) * (1 / detector.pixel_std)
        outputs = self.network(functional.pad(pixels, (0, right, 0, bottom)))
        return detector.objects(outputs, 0, height, width)


class _Factor:
    """A resizing, as whole numbers that can stay symbols while the image's size is one."""

    def __init__(self, scale: float, longer_side: int, image: Tensor) -> None:
        ratio = Fraction(scale).limit_denominator(10_000)
        self.up, self.down = ratio.numerator, ratio.denominator
        self.step = max(1, self.down // self.up)
        self.changes = bool(longer_side) or ratio != 1
        if longer_side:
            self.up, self.down = self.up * longer_side, self.down * torch.sym_max(*image.shape[:2])
        self.value: Any = self.up / torch.full((), self.down, dtype=torch.float32)

    def resized(self, pixels: Tensor, whole_numbers: bool) -> Tensor:
        """As `warp` does it: whole pixels are averaged, and the rest is bilinear."""
        if not self.changes:
            return pixels
        sides = [(2 * side * self.up + self.down) // (2 * self.down) for side in pixels.shape[2:]]
        pixels = _averaged(pixels, self.step, whole_numbers) if self.step > 1 else pixels
        for axis, side in enumerate(sides, 2):
            places = (torch.arange(torch.sym_max(side, 1)) + 0.5) / (self.value * self.step) - 0.5
            before = places.floor()
            first, second = (
                pixels.index_select(axis, (before.long() + n).clamp(0, pixels.shape[axis] - 1))
                for n in (0, 1)
            )
            pixels = first + (second - first) * (places - before).view(-1, *[1] * (3 - axis))
        return pixels


def _averaged(pixels: Tensor, step: int, whole_numbers: bool) -> Tensor:
    """As `shrunk`."""
    height, width = pixels.shape[2:]
    right, bottom = (rounded_up(side, step) - side for side in (width, height))
    pixels = functional.pad(pixels, (0, right, 0, bottom), "replicate")
    means = (  # the first is the faster in a runtime
        functional.interpolate(pixels, scale_factor=0.5, mode="bilinear")
        if step == 2
        else functional.avg_pool2d(pixels, step)
    )
    return (means + 0.5).floor() if whole_numbers else means
