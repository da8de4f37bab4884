"""Telling missing pixels from real ones, where a file does not say which is which."""

import cv2
import numpy as np

MARGIN = 32  # px around a window that `holes` needs to judge the regions on its edge

_SPECK, _EXPANSE = 32, 4096  # px in a region: up to the first it is data, from the second a hole
_BLENDS_IF_DARK, _BLENDS_IF_BRIGHT = 12, 40  # levels between a region and its rim
_FADES = 0.7  # a rim's distance from the value, as a share of that of the pixels beyond it
_BESIDE = 9  # px; a speck with a hole in this square around it is a part of its ragged edge
_OPAQUE = 0.75  # share of a mask's non-zero values that are its highest


def is_mask(values: np.ndarray) -> bool:
    """Whether a sample of a band called alpha is a mask. Near-infrared is often called so too."""
    shown = values[values != 0]
    return not shown.size or bool((shown == shown.max()).mean() > _OPAQUE)


def holes(pixels: np.ndarray, equal: np.ndarray) -> np.ndarray:
    """Of the ``[H, W]`` 8-bit pixels that `equal` the nodata value, those that are missing.

    That value is also the white of a glint or the black of a shadow. Such a region is a speck, or
    fades into its surroundings, whereas a hole is cut out of them with a sharp edge.
    """
    if equal.all() or not equal.any():
        return equal
    count, numbered, statistics, _ = cv2.connectedComponentsWithStats(equal.view(np.uint8))
    regions, areas = np.asarray(numbered, np.int32), statistics[:, cv2.CC_STAT_AREA]
    is_hole = areas >= _EXPANSE
    if (doubtful := (areas > _SPECK) & ~is_hole)[1:].any():
        colour = pixels[np.unravel_index(equal.argmax(), equal.shape)].astype(np.int16)
        owners = np.where(doubtful[regions], regions, 0).astype(np.float32)

        def distances(reach: int) -> np.ndarray:
            """For each region, how far from its colour the pixels within `reach` of it are."""
            near = cv2.dilate(owners, np.ones((2 * reach + 1,) * 2, np.uint8))
            around = (near > 0) & ~equal
            owner, gaps = near[around].astype(int), abs(pixels[around] - colour).mean(1)
            return np.bincount(owner, gaps, count) / np.bincount(owner, None, count).clip(1)

        rim = distances(1)
        blends = rim <= (_BLENDS_IF_BRIGHT if colour.mean() > 127 else _BLENDS_IF_DARK)
        is_hole |= doubtful & ~blends & (rim > _FADES * distances(5))
    is_hole[0] = False  # all that is not `equal`
    beside = cv2.dilate(is_hole[regions].view(np.uint8), np.ones((_BESIDE, _BESIDE), np.uint8))
    return equal & beside.view(bool)
