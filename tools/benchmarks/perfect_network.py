"""What each config loses by design: its score on DOTA's labels if its network made no mistake.

The labels go through the config's own windows, targets, decoding, caps, NMS and stitching. No image
is read. A scene is as large as its labels reach.
"""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import d2_orient
from d2_orient import geometry
from d2_orient.config import shipped_configs
from d2_orient.data.fitting import fit_config
from d2_orient.data.formats import survey_dataset
from d2_orient.data.records import Scene
from d2_orient.evaluation.scoring import Matches, PolygonDetections, score
from d2_orient.modeling import build_detector
from d2_orient.modeling.soba import Grid, PointHead, deltas
from d2_orient.modeling.soba.grid import Level
from d2_orient.modeling.soba.matchers import match_nearest
from d2_orient.modeling.soba.stages import DeltaStage, PointStage, SOBAOutputs
from d2_orient.modeling.surround import SurroundNet, coder
from d2_orient.modeling.surround.heads import SurroundOutputs
from d2_orient.modeling.targets import Targets
from d2_orient.tiling import Search, object_sizes
from d2_orient.tiling.pyramid import TAUGHT

SURE, ABSENT = 4.0, -20.0  # logits
OFFLINE = ["ORIENT.BACKBONE.PRETRAINED", False, "MODEL.DEVICE", "cpu"]


class Blind(np.ndarray):
    """A window without pixels, which knows where in the scene it lies."""

    job: Any


class BlindSearch(Search):
    """Hands the network each window's place and not its pixels."""

    def _read(self, jobs: list[Any]) -> list[tuple[Any, np.ndarray]]:
        windows = [np.broadcast_to(np.uint8(0), (*j.size[::-1], 3)).view(Blind) for j in jobs]
        for window, job in zip(windows, jobs, strict=True):
            window.job = job
        return list(zip(jobs, windows, strict=True))


class Perfect:
    """A runner that answers with the training targets of its `scene`."""

    def __init__(self, scene: Scene, least_visible: float) -> None:
        self.boxes = geometry.polygons_to_boxes(torch.from_numpy(scene.quads)).float()
        self.classes = torch.from_numpy(scene.classes)
        self.least_visible = least_visible

    def prepared(self, detector: Any) -> Any:
        """Nothing needs preparing."""
        return torch.no_grad()

    def __call__(self, detector: Any, windows: Sequence[Any]) -> Any:
        """The outputs that a loss would be least for."""
        (window,) = windows
        parts = [self._taught(detector.search, *piece) for piece in window.job.pieces]
        boxes, classes = map(torch.cat, zip(*parts, strict=True))
        ignore = torch.zeros(1, 1, 1, dtype=torch.bool)
        targets = Targets(boxes, classes, torch.zeros_like(classes), ignore)
        answer = surround_outputs if isinstance(detector, SurroundNet) else soba_outputs
        return answer(detector, targets, *window.shape[:2])

    def _taught(self, search: Search, sweep: Any, window: Any, place: Any) -> tuple[Tensor, Tensor]:
        boxes = self.boxes * torch.tensor([sweep.plan.scale] * 4 + [1]).float()
        boxes[:, :2] -= torch.tensor(window[:2])
        frame = torch.tensor([*np.divide(window.size, 2), *window.size, 0]).float()
        seen = geometry.intersection_with_box(geometry.boxes_to_polygons(boxes), frame[None])
        taught = (seen > self.least_visible * boxes[:, 2:4].prod(1)) & (boxes[:, 3] >= 1)
        sizes = object_sizes(boxes.numpy())
        taught &= torch.from_numpy(search.pyramid.holds(sweep.plan.level, sizes, TAUGHT))
        boxes[:, :2] += torch.tensor(place[:2])
        return boxes[taught], self.classes[taught]


def surround_outputs(detector: Any, targets: Targets, height: int, width: int) -> SurroundOutputs:
    """Each positive cell has its object's branch and, as nearly as the head can, its box."""
    stride, centred = detector.head.stride, getattr(detector.head, "centred", False)
    rows, columns = -(-height // stride), -(-width // stride)
    objects, cells, closeness = detector.matcher(targets, stride, rows, columns)
    bounds, ratios, branches = coder.encode(targets.boxes[objects])
    low, high = (bounds / stride - (cells + 0.5).repeat(1, 2)).split(2, 1)
    if centred:
        box = torch.cat([(low + high) / 2, (high - low).log()], 1)
    else:
        box = torch.cat([-low, high], 1).clamp(min=1e-3).log()
    heat = torch.full((1, rows, columns, 4 * len(detector.classes)), ABSENT)
    shape, (x, y) = torch.zeros(1, rows, columns, 6), cells.T
    heat[0, y, x, 4 * targets.classes[objects] + branches] = SURE * closeness
    shape[0, y, x] = torch.cat([box, (2 * ratios).logit(1e-6)], 1)
    return SurroundOutputs(heat, shape, None, stride, centred)


def soba_outputs(detector: Any, targets: Targets, height: int, width: int) -> SOBAOutputs:
    """The first stage's positives reach their objects, and the second stage matches on that."""
    grid = Grid([Level(s, -(-height // s), -(-width // s)) for s in detector.head.strides])
    boxes, images, priors = targets.boxes, targets.images, grid.anchors[None].clone()
    if points := isinstance(detector.head, PointHead):
        priors[..., 2:4] /= 2  # where its circles start
        first = match_nearest(boxes, images, grid)
    else:
        first = detector.matcher(boxes, images, grid, priors)
    priors[0, first.cells] = boxes[first.objects]
    objects, cells, _ = detector.matcher(boxes, images, grid, priors)
    logits = torch.full((1, len(grid.anchors), len(detector.classes)), ABSENT)
    logits[0, cells, targets.classes[objects]] = SURE
    if points:
        corners = torch.zeros(1, len(grid.anchors), 4, 2)
        corners[0, cells] = geometry.boxes_to_polygons(boxes[objects])
        return SOBAOutputs(grid, [PointStage(logits, corners, None)])
    shifts = torch.zeros_like(priors)
    shifts[0, cells] = deltas.encode(boxes[objects], priors[0, cells])
    return SOBAOutputs(grid, [DeltaStage(logits, shifts, priors)])


def perfect_scores(
    config: str, scenes: list[Scene], classes: Sequence[str], opts: Sequence[Any] = ()
) -> dict[str, Any]:
    """The scores of a config's perfect network."""
    own = ["ORIENT.CLASSES", classes, "ORIENT.INPUT.DTYPE", "uint8"]
    cfg = d2_orient.load_config(config, opts=[*OFFLINE, *own, *opts])
    fit_config(cfg, scenes)
    detector = build_detector(cfg).eval()
    detector.guard.trust()
    fields = dataclasses.fields(Search)
    detector.search = BlindSearch(*(getattr(detector.search, field.name) for field in fields))
    found = {}
    for scene in scenes:
        detector.runner = Perfect(scene, cfg.ORIENT.AUGMENT.MIN_VISIBLE)
        image = np.broadcast_to(np.uint8(0), (scene.height, scene.width, 3))
        found[str(scene.image)] = PolygonDetections.of(detector([{"image": image}])[0]["instances"])
    return score(Matches(scenes, found, classes))


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path, help="a folder of label files")
    on_dota = [name for name in shipped_configs() if not name.endswith(("hrsc2016", "ucas_aod"))]
    parser.add_argument("--configs", nargs="+", default=on_dota)
    parser.add_argument("--opts", nargs="*", default=[], metavar="KEY VALUE")
    args = parser.parse_args()
    dataset = survey_dataset(args.labels, need_images=False).whole()
    scenes = [scene for scene in dataset.scenes if len(scene.quads)]
    for scene in scenes:
        scene.width, scene.height = (scene.quads.max((0, 1)) + 16).astype(int).tolist()
    print("| Config | mAP50, VOC12 | The worst classes |\n|---|---|---|")
    for config in args.configs:
        scores = perfect_scores(config, scenes, dataset.classes, args.opts)
        worst = sorted((row["AP50_voc12"], name) for name, row in scores["classes"].items())[:3]
        classes = ", ".join(f"{name} {value:.1f}" for value, name in worst)
        print(f"| `{config}` | {scores['AP50_voc12']:.2f} | {classes} |", flush=True)


if __name__ == "__main__":
    main()
