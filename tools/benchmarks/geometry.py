"""Time IoU and NMS beside Detectron2's CPU kernels, on generated boxes."""

from collections.abc import Callable
from functools import partial

import torch
from detectron2.layers import nms_rotated
from detectron2.layers.rotated_boxes import pairwise_iou_rotated
from timing import milliseconds
from torch import Tensor

from d2_orient import geometry


def random_boxes(count: int, spread: float, shortest: float = 8) -> Tensor:
    """Boxes with centres over `spread` px and sides between `shortest` and 100 px."""
    low = torch.tensor([0, 0, shortest, shortest, -90])
    high = torch.tensor([spread, spread, 100, 100, 90])
    return low + torch.rand(count, 5) * (high - low)


def compare(
    name: str, ours: Callable[..., Tensor], theirs: Callable[..., Tensor], *inputs: Tensor
) -> None:
    """Print one row of the table."""
    mine, stock = (
        milliseconds(partial(ours, *inputs), 25),
        milliseconds(partial(theirs, *inputs), 3),
    )
    gpu = "-"
    if torch.cuda.is_available():
        gpu = f"{milliseconds(partial(ours, *(values.cuda() for values in inputs)), 25):.2f}"
    print(f"| {name} | {stock:.2f} | {mine:.2f} | {stock / mine:.0f}x | {gpu} |", flush=True)


def main() -> None:
    """Print the table."""
    torch.manual_seed(0)
    print("| Case | Detectron2, ms | Ours, ms | Ratio | Ours on a GPU, ms |\n|---|---|---|---|---|")
    iou = geometry.pairwise_iou, pairwise_iou_rotated
    for n, m, spread in (10, 20, 256), (500, 2000, 1024):
        boxes = random_boxes(n, spread), random_boxes(m, spread)
        compare(f"IoU, {n} x {m} over {spread} px", *iou, *boxes)
    boxes = random_boxes(500, 10, shortest=30), random_boxes(2000, 10, shortest=30)
    compare("IoU, 500 x 2000, all overlapping", *iou, *boxes)

    nms = partial(geometry.nms, threshold=0.1), partial(nms_rotated, iou_threshold=0.1)
    for count, spread in (50, 256), (2000, 1024), (2000, 4096):
        scattered = random_boxes(count, spread)
        compare(f"NMS, {count} over {spread} px", *nms, scattered, torch.rand(count))
    clustered = random_boxes(200, 1024).repeat(10, 1) + torch.randn(2000, 5)
    compare("NMS, 2000 on 200 objects", *nms, clustered, torch.rand(2000))


if __name__ == "__main__":
    main()
