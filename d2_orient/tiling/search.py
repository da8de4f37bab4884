"""Searching a scene of any size, window by window."""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from detectron2.config import CfgNode

from ..prefetch import ahead
from .detections import Detections
from .merging import Ranked, fuse, merge, stitch
from .resampling import Pixels, PixelSize, Resize, warp
from .symmetries import Symmetry
from .windows import Window, cover

Detect = Callable[[Sequence[np.ndarray]], list[Detections]]  # for windows of one size
Progress = Callable[[float], None]  # told each share of the scene that gets done

_FLOATS = functools.partial(np.asarray, dtype=np.float32)


@dataclass
class Search:
    """How a scene is searched: the keys of ``ORIENT.WINDOW``, ``ORIENT.TEST`` and ``TEST.AUG``."""

    window: int
    overlap: int
    resize: Resize
    scales: tuple[float, ...]
    score_threshold: float
    candidates: int
    nms_threshold: float
    voting: bool
    detections_per_window: int
    zooms: tuple[float, ...] = (1.0,)  # each of these and each symmetry make a view of their own
    symmetries: tuple[Symmetry, ...] = (Symmetry(),)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "Search":
        """That of a config."""
        keys, augmented = cfg.ORIENT.TEST, cfg.TEST.AUG.ENABLED
        mirrors = (False, True)[: 2 if augmented and cfg.TEST.AUG.FLIP else 1]
        turns = range(4 if augmented and keys.AUG_TURNS else 1)
        return cls(
            window=cfg.ORIENT.WINDOW.SIZE,
            overlap=cfg.ORIENT.WINDOW.OVERLAP,
            resize=Resize.from_config(cfg),
            scales=tuple(keys.SCALES),
            score_threshold=keys.SCORE_THRESHOLD,
            candidates=keys.CANDIDATES,
            nms_threshold=keys.NMS_THRESHOLD,
            voting=keys.VOTING,
            detections_per_window=keys.DETECTIONS_PER_WINDOW,
            zooms=tuple(keys.AUG_SCALES) if augmented else (1.0,),
            symmetries=tuple(itertools.starmap(Symmetry, itertools.product(mirrors, turns))),
        )

    def passes(
        self, height: int, width: int, pixel_size: PixelSize | None = None
    ) -> list[tuple[float, np.ndarray, list[Window]]]:
        """For each zoom and scale: the zoom, the scene's factors in x and y, and the windows."""
        base, passes = self.resize.factors(height, width, pixel_size), []
        for zoom, scale in itertools.product(self.zooms, self.scales):
            factors = base * zoom * scale
            size = [max(1, round(side)) for side in (height * factors[1], width * factors[0])]
            passes.append((zoom, factors, cover(size[0], size[1], self.window, self.overlap)))
        return passes

    def run(
        self,
        image: Pixels,
        detect: Detect,
        pixel_size: PixelSize | None = None,
        batch: int = 1,
        progress: Progress | None = None,
    ) -> tuple[Detections, float]:
        """All detections, best first, and a factor by which their y must still be stretched.

        That is 1 unless the scene's pixels were made square on the ground. Windows are read while
        the ones before are in the network, and those of one flat colour are skipped.
        """
        passes = self.passes(image.shape[0], image.shape[1], pixel_size)
        total = sum(len(windows) for *_, windows in passes)
        views: dict[tuple[float, Symmetry], list[Ranked]] = defaultdict(list)
        for zoom, factors, windows in passes:
            found: dict[Symmetry, dict[Window, Detections]] = {s: {} for s in self.symmetries}
            groups = [windows[start : start + batch] for start in range(0, len(windows), batch)]
            read = functools.partial(_read, image, factors)
            read_all = ahead if len(groups) > 1 else map
            for group, cut in zip(groups, read_all(read, groups), strict=True):
                for symmetry in self.symmetries if cut else ():
                    results = detect([symmetry.apply(pixels) for pixels in cut.values()])
                    for (window, pixels), result in zip(cut.items(), results, strict=True):
                        found[symmetry][window] = symmetry.undo(result, *pixels.shape[:2])
                if progress:
                    progress(len(group) / total)
            for symmetry, parts in found.items():
                whole, rank = stitch(parts, windows[-1].y1, windows[-1].x1, self.overlap)
                views[zoom, symmetry].append((whole.scaled(1 / factors[0]), rank))
        merged = [
            parts[0][0] if total == len(self.zooms) else merge(parts, self.nms_threshold)
            for parts in views.values()
        ]
        stretch = factors[0] / factors[1]
        result = merged[0] if len(merged) == 1 else fuse(merged, self.nms_threshold)
        return result, 1.0 if math.isclose(stretch, 1) else float(stretch)


def _read(image: Pixels, factors: np.ndarray, windows: list[Window]) -> dict[Window, np.ndarray]:
    cut = {}
    for window in windows:
        x0, y0, x1, y1 = window
        if (factors == 1).all():
            pixels = image[y0:y1, x0:x1]
        else:
            shift, size = -np.array([x0, y0]), (x1 - x0, y1 - y0)
            pixels = warp(image, np.diag(factors), shift, size, adjust=_FLOATS)
        if not (_flat(pixels[::16, ::16]) and _flat(pixels)):
            cut[window] = pixels
    return cut


def _flat(pixels: np.ndarray) -> bool:
    """Whether all pixels are alike, but for the rounding of a resampling."""
    low, high = (end(end(pixels, axis=0), axis=0) for end in (np.min, np.max))
    return np.allclose(low, high, rtol=1e-6, atol=0)
