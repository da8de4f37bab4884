import numpy as np
import torch

from d2_orient.tiling import Detections, Window, cover, merge, place_in_scene


def found(*rows):
    rows = torch.tensor(rows, dtype=torch.float32)
    return Detections(rows[:, :5], rows[:, 5], torch.zeros(len(rows), dtype=torch.int64))


def test_the_last_window_is_flush_with_the_edge():
    assert [(w.x0, w.x1) for w in cover(500, 2000, 1024, 200)] == [
        (0, 1024),
        (824, 1848),
        (976, 2000),
    ]
    assert cover(500, 1024, 1024, 200) == [Window(0, 0, 1024, 500)]


def test_an_object_on_a_seam_comes_back_once_and_whole():
    left, right = cover(100, 180, 100, 20)
    short, long = (120, 20, 70, 8, 0), (125, 60, 80, 8, 0)  # they begin at x = 85
    pieces = found((92.5, 20, 15, 8, 0, 0.9), (92.5, 60, 15, 1, 0, 0.9), (10, 90, 20, 6, 0, 0.5))
    whole = found((40, 20, 70, 8, 0, 0.8), (45, 60, 80, 8, 0, 0.7))
    parts = [place_in_scene(pieces, left, 100, 180, 20), place_in_scene(whole, right, 100, 180, 20)]
    np.testing.assert_allclose(merge(parts, 0.1).boxes, [short, long, (10, 90, 20, 6, 0)])


def test_a_whole_box_beats_a_better_scoring_piece():
    left, right = cover(100, 180, 100, 20)
    parts = [
        place_in_scene(found((70, 20, 50, 8, 0, 0.7)), left, 100, 180, 20),
        place_in_scene(found((12, 20, 24, 8, 0, 0.9)), right, 100, 180, 20),
    ]
    assert merge(parts, 0.1).boxes.tolist() == [[70, 20, 50, 8, 0]]
