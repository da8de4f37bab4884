"""Searching a scene of any size, window by window."""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from detectron2.config import CfgNode

from ..prefetch import ahead
from .detections import Detections
from .merging import Ranked, fuse, merge, stitch
from .resampling import Pixels, PixelSize, Resize, warp
from .symmetries import Symmetry
from .windows import Window, cover, window_and_overlap

Detect = Callable[[Sequence[np.ndarray]], list[Detections]]  # for windows of one size
Progress = Callable[[float], None]  # told each share of the scene that gets done

_FLOATS = functools.partial(np.asarray, dtype=np.float32)


class Subject(NamedTuple):
    """A scene to search."""

    pixels: Pixels
    pixel_size: PixelSize | None = None
    progress: Progress | None = None

    @property
    def size(self) -> tuple[int, int]:
        """Height and width."""
        return self.pixels.shape[0], self.pixels.shape[1]


@dataclass
class _Pass:
    """One of `Search.passes`, and what each view of each window has shown."""

    subject: Subject
    zoom: float
    factors: np.ndarray
    windows: list[Window]
    found: dict[Symmetry, dict[Window, Detections]] = field(
        default_factory=lambda: defaultdict(dict)
    )


class _Job(NamedTuple):
    owner: _Pass
    window: Window
    share: float  # of its scene's windows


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
        window, overlap = window_and_overlap(cfg)
        return cls(
            window=window,
            overlap=overlap,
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
        self, subjects: Sequence[Subject], detect: Detect, batch_pixels: int = 0
    ) -> list[tuple[Detections, float]]:
        """For each scene, its detections, best first, and a factor to stretch their y by.

        That is 1 unless the scene's pixels were made square on the ground. Windows of one size
        reach `detect` together, up to `batch_pixels`. They are read while the ones before are in
        the network, and those of one flat colour are skipped.
        """
        scenes = [
            [_Pass(subject, *own) for own in self.passes(*subject.size, subject.pixel_size)]
            for subject in subjects
        ]
        jobs = []
        for passes in scenes:
            share = 1 / sum(len(own.windows) for own in passes)
            jobs += [_Job(own, window, share) for own in passes for window in own.windows]
        batches = list(_batches(jobs, batch_pixels))
        read_all = ahead if len(batches) > 1 else map
        for batch, cut in zip(batches, read_all(_read, batches), strict=True):
            for symmetry in self.symmetries if cut else ():
                results = detect([symmetry.apply(pixels) for _, pixels in cut])
                for (job, pixels), result in zip(cut, results, strict=True):
                    job.owner.found[symmetry][job.window] = symmetry.undo(result, *pixels.shape[:2])
            for job in batch:
                if progress := job.owner.subject.progress:
                    progress(job.share)
        return [self._gathered(passes) for passes in scenes]

    def _gathered(self, passes: list[_Pass]) -> tuple[Detections, float]:
        views: dict[tuple[float, Symmetry], list[Ranked]] = defaultdict(list)
        for own, symmetry in itertools.product(passes, self.symmetries):
            last = own.windows[-1]
            whole, rank = stitch(own.found[symmetry], last.y1, last.x1, self.overlap)
            views[own.zoom, symmetry].append((whole.scaled(1 / own.factors[0]), rank))
        one_window = sum(len(own.windows) for own in passes) == len(self.zooms)
        merged = [
            parts[0][0] if one_window else merge(parts, self.nms_threshold)
            for parts in views.values()
        ]
        stretch = np.divide(*passes[0].factors)
        result = merged[0] if len(merged) == 1 else fuse(merged, self.nms_threshold)
        return result, 1.0 if math.isclose(stretch, 1) else float(stretch)


def _batches(jobs: list[_Job], pixels: int) -> Iterator[list[_Job]]:
    for (width, height), group in itertools.groupby(jobs, lambda job: job.window.size):
        alike, count = list(group), max(1, pixels // (width * height))
        yield from (alike[start : start + count] for start in range(0, len(alike), count))


def _read(jobs: list[_Job]) -> list[tuple[_Job, np.ndarray]]:
    cut = []
    for job in jobs:
        image, factors, (x0, y0, x1, y1) = job.owner.subject.pixels, job.owner.factors, job.window
        if (factors == 1).all():
            pixels = image[y0:y1, x0:x1]
        else:
            shift = -np.array([x0, y0])
            pixels = warp(image, np.diag(factors), shift, job.window.size, adjust=_FLOATS)
        if not (_flat(pixels[::16, ::16]) and _flat(pixels)):
            cut.append((job, pixels))
    return cut


def _flat(pixels: np.ndarray) -> bool:
    """Whether all pixels are alike, but for the rounding of a resampling."""
    low, high = (end(end(pixels, axis=0), axis=0) for end in (np.min, np.max))
    return np.allclose(low, high, rtol=1e-6, atol=0)
