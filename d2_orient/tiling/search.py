"""Searching a scene of any size, window by window."""

import functools
import itertools
import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode

from .. import geometry
from ..system.prefetch import prefetch
from .area import Area, Within
from .detections import Detections
from .merging import Ranked, fuse, merge, stitch
from .packing import packed, unpacked
from .pyramid import Halved, Pyramid
from .resampling import Pixels, PixelSize, Resize, coarsest, warp
from .symmetries import Symmetry
from .windows import Window, cover, window_and_overlap

logger = logging.getLogger(__name__)

Detect = Callable[[Sequence[np.ndarray]], list[Detections]]  # for windows of one size
Progress = Callable[[float], None]  # told each share of the scene that gets done

_AROUND_AN_AREA = 256  # px that are read too, for the objects on its edge
_FEW_JOBS = 2  # these are not worth a thread that reads ahead
_FLOATS = functools.partial(np.asarray, dtype=np.float32)


class SceneInput(NamedTuple):
    """A scene to search."""

    pixels: Pixels
    pixel_size: PixelSize | None = None
    progress: Progress | None = None
    area: Area | None = None  # if only a part is wanted; boxes around it may come too

    @property
    def size(self) -> tuple[int, int]:
        """Height and width."""
        return self.pixels.shape[0], self.pixels.shape[1]


class Pass(NamedTuple):
    """A scene at one scale."""

    zoom: float
    level: int
    factors: np.ndarray  # in x and y, from the pixels of that level of the pyramid
    windows: list[Window]

    @property
    def scale(self) -> float:
        """The factor in x from the scene's own pixels."""
        return self.factors[0] / 2**self.level


@dataclass
class _Sweep:
    """A `Pass` over some pixels, and what each view of each window has shown."""

    plan: Pass
    pixels: Pixels
    factors: np.ndarray  # from `pixels`, which may be an overview
    progress: Progress | None
    found: dict[Symmetry, dict[Window, Detections]] = field(
        default_factory=lambda: defaultdict(dict)
    )


class _Piece(NamedTuple):
    sweep: _Sweep
    window: Window  # in that sweep's pixels
    place: Window  # in the network's input


class _Job(NamedTuple):
    """One input of the network: a window, or a sheet with the small levels of a pyramid."""

    pieces: list[_Piece]
    size: tuple[int, int]  # width and height
    share: float = 0.0  # of its scene's jobs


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
    pyramid: Pyramid = field(default_factory=Pyramid)
    fill: tuple[float, ...] = (0.0,)  # for each band, what lies between the levels on a sheet
    least_score: float = 0.0  # of the final boxes, where Detectron2's SCORE_THRESH_TEST asks for it
    detections_per_image: int = 0
    padded: bool = False  # every input of the network has the size of a whole window
    _warned: set[str] = field(default_factory=set, repr=False, compare=False)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "Search":
        """That of a config."""
        keys, augmented = cfg.ORIENT.TEST, cfg.TEST.AUG.ENABLED
        mirrors = (False, True)[: 2 if augmented and cfg.TEST.AUG.FLIP else 1]
        turns = range(4 if augmented and keys.AUG_TURNS else 1)
        window, overlap = window_and_overlap(cfg)
        least = max(cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST, cfg.MODEL.RETINANET.SCORE_THRESH_TEST)
        return cls(
            window=window,
            overlap=overlap,
            resize=Resize.from_config(cfg),
            scales=tuple(keys.SCALES),
            score_threshold=min(keys.SCORE_THRESHOLD, least or 1),
            candidates=keys.CANDIDATES,
            nms_threshold=keys.NMS_THRESHOLD,
            voting=keys.VOTING,
            detections_per_window=keys.DETECTIONS_PER_WINDOW,
            zooms=tuple(keys.AUG_SCALES) if augmented else (1.0,),
            symmetries=tuple(itertools.starmap(Symmetry, itertools.product(mirrors, turns))),
            pyramid=Pyramid.from_config(cfg),
            fill=tuple(cfg.MODEL.PIXEL_MEAN),
            least_score=least,
            detections_per_image=cfg.TEST.DETECTIONS_PER_IMAGE,
            padded=cfg.ORIENT.WINDOW.PADDED,
        )

    def selected(self, found: Detections) -> Detections:
        """What NMS and any caps leave of one window's candidates."""
        found = found.take(found.boxes[:, 3] > 0)
        if self.candidates:
            found = self._capped(found.best_first(), self.candidates, "ORIENT.TEST.CANDIDATES")
        arguments = found.boxes, found.scores, self.nms_threshold, found.classes
        if self.voting:
            kept, boxes = geometry.nms_with_voting(*arguments)
            found = found.take(kept)._replace(boxes=boxes)
        else:
            found = found.take(geometry.nms(*arguments))
        return self._capped(found, self.detections_per_window, "ORIENT.TEST.DETECTIONS_PER_WINDOW")

    def merged(self, parts: Sequence[Ranked]) -> Detections:
        """One view's detections, from those of each scale and level."""
        return merge(parts, self.nms_threshold, self.voting and self.pyramid.levels > 1)

    def limited(self, found: Detections) -> Detections:
        """What Detectron2's own keys leave of a scene's detections."""
        found = found.take(found.scores >= self.least_score) if self.least_score else found
        return self._capped(found, self.detections_per_image, "TEST.DETECTIONS_PER_IMAGE")

    def _capped(self, found: Detections, cap: int, key: str) -> Detections:
        if cap <= 0:
            return found
        if (
            not torch.compiler.is_compiling()
            and cap < len(found.scores)
            and key not in self._warned
        ):
            self._warned.add(key)
            logger.warning("%s cut off the lowest-scoring boxes.", key)
        return found.take(torch.arange(found.scores.shape[0]) < cap)

    def passes(self, height: int, width: int, pixel_size: PixelSize | None = None) -> list[Pass]:
        """One for each zoom, scale and level."""
        base, passes = self.resize.factors(height, width, pixel_size), []
        levels = range(self.pyramid.levels)
        for zoom, scale, level in itertools.product(self.zooms, self.scales, levels):
            factors = base * zoom * scale
            sides = np.ceil(np.array([width, height]) / 2**level) * factors
            columns, rows = (max(1, round(side)) for side in sides.tolist())
            passes.append(
                Pass(
                    zoom,
                    level,
                    factors,
                    cover(rows, columns, self.window, self.overlap, self.padded),
                )
            )
        return passes

    def run(
        self, inputs: Sequence[SceneInput], detect: Detect, batch_pixels: int = 0
    ) -> list[tuple[Detections, float]]:
        """For each scene, its detections, best first, and a factor to stretch their y by.

        That is 1 unless the scene's pixels were made square on the ground. Windows of one size
        reach `detect` together, up to `batch_pixels`. They are read while the ones before are in
        the network, and those of one flat colour are skipped.
        """
        scenes = [self._sweeps(scene) for scene in inputs]
        jobs = [
            j for s, scene in zip(scenes, inputs, strict=True) for j in self._jobs(s, scene.area)
        ]
        if self.pyramid.levels > 1:  # go down all levels together, while their pixels are cached
            jobs.sort(key=_bottom_in_scene)
        batches = list(_batches(jobs, batch_pixels))
        read_all = prefetch if len(jobs) > _FEW_JOBS else map
        for batch, cut in zip(batches, read_all(self._read, batches), strict=True):
            for symmetry in self.symmetries if cut else ():
                results = detect([symmetry.apply(pixels) for _, pixels in cut])
                for (job, pixels), result in zip(cut, results, strict=True):
                    result = symmetry.undo(result, *pixels.shape[:2])
                    for sweep, window, place in job.pieces:
                        own = unpacked(result, place) if place.size != job.size else result
                        sweep.found[symmetry][window] = own
            for job in batch:
                if progress := job.pieces[0].sweep.progress:
                    progress(job.share)
        return [self._gathered(sweeps) for sweeps in scenes]

    def _sweeps(self, scene: SceneInput) -> list[_Sweep]:
        passes = self.passes(*scene.size, scene.pixel_size)
        image, reduction = coarsest(scene.pixels, max(plan.factors.max() for plan in passes))
        levels, area = [image], scene.area
        if area is not None:
            read = area.grown(_AROUND_AN_AREA / passes[0].scale).scaled(1 / reduction.mean())
            fill = np.resize(self.fill, image.shape[2]).astype(getattr(image, "dtype", np.float32))
            levels = [Within(image, read, fill)]
        for level in range(1, self.pyramid.levels):
            halved = Halved(levels[-1])
            levels.append(Within(halved, read.scaled(0.5**level), fill) if area else halved)
        return [_Sweep(p, levels[p.level], p.factors * reduction, scene.progress) for p in passes]

    def _jobs(self, sweeps: list[_Sweep], area: Area | None) -> list[_Job]:
        jobs, levels = [], self.pyramid.levels
        for start in range(0, len(sweeps), levels):
            small = []
            for sweep in sweeps[start : start + levels]:
                windows = sweep.plan.windows
                if sweep.plan.level and max(windows[-1]) <= (self.window + 1) // 2:
                    small.append(sweep)
                else:
                    jobs += [
                        _Job([_Piece(sweep, w, Window(0, 0, *w.size))], w.size) for w in windows
                    ]
            if small:
                windows = [sweep.plan.windows[0] for sweep in small]
                places, size = packed([window.size for window in windows])
                pieces = list(map(_Piece, small, windows, places))
                jobs.append(_Job(pieces, size if small[1:] else windows[0].size))
        if area is not None:
            jobs = [job for job in jobs if area.within(*_bounds_in_scene(job.pieces[0]))]
        least = self.window * self.padded
        return [
            _Job(pieces, (max(width, least), max(height, least)), 1 / len(jobs))
            for pieces, (width, height), _ in jobs
        ]

    def _read(self, jobs: list[_Job]) -> list[tuple[_Job, np.ndarray]]:
        cut = []
        for job in jobs:
            parts = [_pixels(piece) for piece in job.pieces]
            pixels = parts[0]
            if _flat(pixels[::16, ::16]) and _flat(pixels):
                continue
            if job.pieces[0].place.size != job.size:
                pixels = np.empty((*job.size[::-1], pixels.shape[2]), pixels.dtype)
                pixels[0] = self.fill
                pixels[1:] = pixels[0]
                for part, (_, _, (x0, y0, x1, y1)) in zip(parts, job.pieces, strict=True):
                    pixels[y0:y1, x0:x1] = part
            cut.append((job, pixels))
        return cut

    def _gathered(self, sweeps: list[_Sweep]) -> tuple[Detections, float]:
        views: dict[tuple[float, Symmetry], list[Ranked]] = defaultdict(list)
        several = self.pyramid.levels > 1
        for sweep, symmetry in itertools.product(sweeps, self.symmetries):
            plan, last = sweep.plan, sweep.plan.windows[-1]
            whole, rank = stitch(sweep.found[symmetry], last.y1, last.x1, self.overlap)
            if several:
                own = self.pyramid.reports(plan.level, whole.boxes)
                whole, rank = whole.take(own), rank[own]
            views[plan.zoom, symmetry].append((whole.scaled(1 / plan.scale), rank))
        one_window = sum(len(sweep.plan.windows) for sweep in sweeps) == len(self.zooms)
        merged = [parts[0][0] if one_window else self.merged(parts) for parts in views.values()]
        stretch = np.divide(*sweeps[0].plan.factors)
        result = merged[0] if len(merged) == 1 else fuse(merged, self.nms_threshold)
        return self.limited(result), 1.0 if math.isclose(stretch, 1) else float(stretch)


def _bounds_in_scene(piece: _Piece) -> np.ndarray:
    plan = piece.sweep.plan
    return np.array(piece.window) * 2**plan.level / np.tile(plan.factors, 2)


def _bottom_in_scene(job: _Job) -> tuple[float, int]:
    return _bounds_in_scene(job.pieces[0])[3], job.pieces[0].sweep.plan.level


def _batches(jobs: list[_Job], pixels: int) -> Iterator[list[_Job]]:
    for (width, height), group in itertools.groupby(jobs, lambda job: job.size):
        alike, count = list(group), max(1, pixels // (width * height))
        yield from (alike[start : start + count] for start in range(0, len(alike), count))


def _pixels(piece: _Piece) -> np.ndarray:
    image, factors, (x0, y0, x1, y1) = piece.sweep.pixels, piece.sweep.factors, piece.window
    if (factors == 1).all():
        return image[y0:y1, x0:x1]
    return warp(image, np.diag(factors), -np.array([x0, y0]), piece.window.size, adjust=_FLOATS)


def _flat(pixels: np.ndarray) -> bool:
    """Whether all pixels are alike, but for the rounding of a resampling."""
    low, high = (end(end(pixels, axis=0), axis=0) for end in (np.min, np.max))
    return np.allclose(low, high, rtol=1e-6, atol=0)
