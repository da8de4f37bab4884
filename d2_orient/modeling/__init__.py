"""Backbones and detectors. Importing this package registers them.

Shapes: B images of H x W cells, C classes, N objects, P positive cells.
"""

from . import pyramids, soba, surround
from .detector import OrientedDetector, build_detector
from .registry import HEAD_REGISTRY, LOSS_REGISTRY, MATCHER_REGISTRY

__all__ = [
    "HEAD_REGISTRY",
    "LOSS_REGISTRY",
    "MATCHER_REGISTRY",
    "OrientedDetector",
    "build_detector",
    "pyramids",
    "soba",
    "surround",
]
