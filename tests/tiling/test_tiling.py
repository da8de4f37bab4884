import dataclasses

import numpy as np
import pytest
import torch
from helpers import find_blobs, painted

from d2_orient import geometry
from d2_orient.tiling import Detections, Resize, SceneInput, Search, Window, cover, warp
from d2_orient.tiling.merging import fuse, merge, stitch
from d2_orient.tiling.symmetries import Symmetry

SEARCH = Search(1024, 200, Resize(), (1.0,), 0.05, 10**6, 0.1, False, 10**6)
EIGHT = tuple(Symmetry(mirrored, turns) for mirrored in (False, True) for turns in range(4))


def found(*rows):
    rows = torch.tensor(rows, dtype=torch.float32)
    return Detections(rows[:, :5], rows[:, 5], torch.zeros(len(rows), dtype=torch.int64))


def assert_found_once(boxes, size, least=0.9, **changes):
    search = dataclasses.replace(SEARCH, **changes)
    ((result, _),) = search.run([SceneInput(painted(boxes, *size))], find_blobs)
    assert len(result.boxes) == len(boxes)
    assert geometry.pairwise_iou(torch.tensor(boxes).float(), result.boxes).amax(1).min() > least


def test_the_last_window_is_flush_with_the_edge():
    spans = [(w.x0, w.x1) for w in cover(500, 2000, 1024, 200)]
    assert spans == [(0, 800), (600, 1400), (1200, 2000)]
    assert cover(500, 1024, 1024, 200) == [Window(0, 0, 1024, 500)]


def test_windows_cover_any_length_with_the_overlap_and_little_more():
    rng = np.random.default_rng(0)
    for length, size in rng.integers((1, 20), (9000, 1600), (500, 2)).tolist():
        overlap = int(rng.integers(size // 2))
        starts, ends = np.array(cover(1, length, size, overlap))[:, ::2].T
        (side,) = set(ends - starts)
        assert (starts[0], ends[-1]) == (0, length)
        assert side <= size
        assert (np.diff(starts) > 0).all()
        assert (ends[:-1] - starts[1:] >= overlap).all()
        count = len(starts)
        assert count * side - (count - 1) * overlap < length + 32 * count
        assert count == 1 or (count - 1) * size - (count - 2) * overlap < length


def test_windows_of_one_size_are_batched_across_scenes():
    sizes, batches, shares = [(200, 300)] * 5 + [(1100, 300), (200, 300)], [], []
    inputs = [
        SceneInput(painted([(50 + 20 * i, 100, 60, 20, 0)], *size), progress=shares.append)
        for i, size in enumerate(sizes)
    ]
    together = SEARCH.run(inputs, lambda w: batches.append(len(w)) or find_blobs(w), 200_000)
    assert batches == [3, 2, 1, 1]  # a flat window is skipped
    assert sum(shares) == len(sizes)
    centres = [found.boxes[:, 0].item() for found, _ in together]
    assert centres == pytest.approx(range(50, 190, 20), abs=1)


@pytest.mark.parametrize("seed", range(30))
def test_a_ship_longer_than_a_window_comes_back_once_and_whole(seed):
    rng = np.random.default_rng(seed)
    angle = [0, 90, 45][seed] if seed < 3 else rng.uniform(-90, 90)
    assert_found_once([(*rng.uniform(650, 1950, 2), 1200, 60, angle)], (2600, 2600))


@pytest.mark.parametrize("angle", [0, 20, 45, 88])
def test_slender_neighbours_across_seams_stay_apart(angle):
    across = np.array([np.sin(np.radians(angle)), np.cos(np.radians(angle))])
    boxes = [(*(920 + 20 * i * across), 700, 16, angle) for i in range(-8, 9)]
    assert_found_once(boxes, (1848, 1848), 0.8)


def test_ships_in_line_stay_apart():
    assert_found_once([(610, 300, 620, 40, 0), (1240, 300, 620, 40, 0)], (600, 1848))


def test_a_dense_scene_has_no_cap():
    boxes = [(x, y, 22, 12, x + y) for x in range(20, 1880, 30) for y in range(20, 1880, 30)]
    assert_found_once(boxes, (1900, 1900), 0.7)


@pytest.mark.parametrize(
    "changes",
    [{"symmetries": EIGHT, "zooms": (0.7, 1.3)}, {"resize": Resize(0.3)}, {"scales": (0.5, 1)}],
)
def test_every_view_returns_to_the_scene(changes):
    assert_found_once([(300, 200, 200, 70, 25), (1000, 500, 500, 90, -60)], (800, 1500), **changes)


def test_flat_windows_are_skipped():
    pixels, calls = painted([(50, 50, 40, 20, 0)], 3000, 3000), []
    for scale in 1, 0.7:
        search = dataclasses.replace(SEARCH, resize=Resize(scale))
        search.run(
            [SceneInput(pixels | 77)], lambda windows: calls.append(1) or find_blobs(windows)
        )
    assert len(calls) == 2


def test_a_whole_box_beats_a_better_scoring_piece():
    left, right = cover(100, 180, 100, 20)
    parts = {left: found((70, 20, 50, 8, 0, 0.7)), right: found((8, 20, 14, 8, 0, 0.9))}
    assert merge([stitch(parts, 100, 180, 20)], 0.1).boxes.tolist() == [[70, 20, 50, 8, 0]]


def test_fusion_averages_boxes_and_doubts_what_one_view_sees():
    first = found((10, 10, 40, 10, 89, 0.8), (90, 90, 20, 10, 0, 0.9))
    result = fuse([first, found((10, 12, 40, 10, -89, 0.8))], 0.1)
    assert result.scores.tolist() == pytest.approx([0.8, 0.45])
    assert geometry.pairwise_iou(result.boxes[:1], torch.tensor([[10.0, 11, 40, 10, 90]])) > 0.999


def test_shrinking_averages_any_number_of_bands():
    pixels = np.random.default_rng(0).random((40, 60, 5), np.float32)
    expected = pixels.reshape(10, 4, 15, 4, 5).mean((1, 3))
    np.testing.assert_allclose(warp(pixels, np.eye(2) / 4, np.zeros(2), (15, 10)), expected, 1e-5)


@pytest.mark.parametrize(("metres", "factor"), [(0.05, 1 / 3), (0.15, 1), (0.6, 1), (3, 3)])
def test_only_pixels_outside_a_models_range_are_resampled(metres, factor):
    resize = Resize(resolution_range=(0.15, 1.0))
    assert resize.factors(10, 10, (metres, metres)) == pytest.approx([factor, factor])
    assert resize.factors(10, 10).tolist() == [1, 1]
