import itertools

import cv2
import numpy as np
import pytest
import torch
from helpers import find_blobs, painted

from d2_orient import geometry
from d2_orient.tiling import Pyramid, Resize, SceneInput, Search, pyramid
from d2_orient.tiling.packing import packed
from d2_orient.tiling.symmetries import Symmetry


def short_sighted(windows):
    """Like a network, it finds only the sizes that it was taught."""
    return [found.take(found.boxes[:, 2] < 170) for found in find_blobs(windows)]


def search(levels, **changes):
    settings = 1024, 128, Resize(), (1.0,), 0.05, 0, 0.3, False, 0
    return Search(*settings, pyramid=Pyramid(levels), **changes)


@pytest.mark.parametrize("symmetries", [(Symmetry(),), (Symmetry(), Symmetry(True, 1))])
def test_each_size_is_found_once(symmetries):
    boxes = [(1200, 700, 2000, 900, 5), (500, 1700, 700, 200, -20), (1300, 1600, 300, 280, 40)]
    boxes += [(1900, 1600, 150, 60, 70), (2100, 1900, 84, 70, 0), (2200, 1500, 30, 16, 10)]
    scene = [SceneInput(painted(boxes, 2100, 2501))]
    ((found, _),) = search(6, symmetries=symmetries).run(scene, short_sighted)
    assert len(found.boxes) == len(boxes)
    assert geometry.pairwise_iou(torch.tensor(boxes).float(), found.boxes).amax(1).min() > 0.85


def test_every_size_has_one_level_of_its_own():
    sizes, levels = np.geomspace(1, 5000, 500), Pyramid(5)
    own = levels.level_of(sizes)
    held = np.array([levels.holds(level, sizes / 2**level, 1) for level in range(5)])
    assert (held.sum(0) == 1).all()
    assert (held.argmax(0) == own).all()


def test_halving_by_blocks_is_halving(monkeypatch):
    monkeypatch.setattr(pyramid, "_BLOCK", 16)
    image = np.random.default_rng(0).random((100, 75, 5), np.float32)
    padded = np.pad(image, ((0, 0), (0, 1), (0, 0)), "edge")
    expected = padded.reshape(50, 2, 38, 2, 5).mean((1, 3))
    halved = pyramid.Halved(image)
    assert halved.shape == expected.shape
    for part in np.s_[:, :], np.s_[7:41, 15:17], np.s_[49:, 37:]:
        np.testing.assert_allclose(halved[part], expected[part], atol=1e-6)


def test_packed_levels_never_touch():
    for size in np.random.default_rng(0).integers(1, 640, (50, 2)):
        places, sheet = packed([tuple(-(-size // 2**level)) for level in range(6)])
        assert (np.max(places, 0)[2:] <= sheet).all()
        for a, b in itertools.combinations(places, 2):
            assert max(b.x0 - a.x1, b.y0 - a.y1) >= 16


def test_a_pyramid_of_one_searches_the_image_as_it_is():
    image, seen = cv2.randu(np.empty((90, 70, 3), np.uint8), 0, 255), []
    search(1).run([SceneInput(image)], lambda windows: seen.extend(windows) or find_blobs(windows))
    np.testing.assert_array_equal(seen, [image])
