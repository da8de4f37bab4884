"""Between Detectron2's inputs and outputs and those of a scene search."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from detectron2.structures import Instances, RotatedBoxes
from torch import Tensor

from .. import geometry
from ..data.rasters.bands import check_values
from ..errors import DataError
from ..tiling import Detections


def as_pixels(
    image: Tensor, mean: Tensor, eight_bit: bool, value_range: Sequence[float]
) -> np.ndarray:
    """A ``Tensor[bands, H, W]`` as ``[H, W, bands]`` values of the kind that a model takes."""
    bands = len(mean)
    if image.ndim == 3 and (len(image), bands) == (1, 3):
        image = image.repeat(3, 1, 1)
    if image.ndim != 3 or len(image) != bands or not image.numel():
        raise DataError(f"expected an image of {bands} bands, got a tensor of {list(image.shape)}")
    pixels = image.permute(1, 2, 0).cpu()
    if pixels.dtype == torch.uint8:
        return pixels.numpy()
    pixels = pixels.float()
    sample = pixels[:: 1 + len(pixels) // 32, :: 1 + pixels.shape[1] // 32].numpy()
    if not eight_bit or (sample % 1).any():  # whole numbers may just be a dark picture
        check_values(sample, value_range, "the image")
    if not eight_bit:
        return pixels.where(pixels.isfinite(), mean.flatten().cpu()).numpy()
    # As bytes, the image is resampled exactly as its file would be.
    values = pixels.contiguous().flatten(1).numpy()
    lowest, highest = (value.item() for value in torch.from_numpy(values).aminmax())
    if not -1 < lowest <= highest <= 255:
        raise DataError(f"expected 8-bit values, but the image has {lowest:g} to {highest:g}")
    return cv2.convertScaleAbs(values).reshape(pixels.shape)


def as_instances(
    found: Detections, size: tuple[int, int], factors: tuple[float, float]
) -> Instances:
    """Detections for an image of this height and width, stretched by `factors` in x and y."""
    boxes, scores, classes, fronts = found
    instances = Instances(size, scores=scores, pred_classes=classes)
    if factors != (1, 1):
        # A stretched rectangle is no rectangle, so its exact corners are kept too.
        quads = geometry.boxes_to_polygons(boxes.double()) * torch.tensor(factors)
        instances.pred_quads, boxes = quads, geometry.polygons_to_boxes(quads).float()
    instances.pred_boxes = RotatedBoxes(geometry.canonical(boxes))
    if fronts is not None:
        instances.pred_headings = geometry.headings(boxes, fronts * fronts.new_tensor(factors))
    return instances
