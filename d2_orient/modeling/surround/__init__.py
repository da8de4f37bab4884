"""Surround-Net: a box is its circumscribed upright box, two ratios and one of four branches."""

from .detector import SurroundNet
from .heads import CompactSurroundHead, SurroundHead, SurroundOutputs
from .losses import SurroundLoss
from .matchers import EllipseMatcher, Positives, SurroundMatcher
from .necks import build_compact_surround_backbone, build_surround_backbone
from .quality_loss import BranchQualityLoss

__all__ = [
    "BranchQualityLoss",
    "CompactSurroundHead",
    "EllipseMatcher",
    "Positives",
    "SurroundHead",
    "SurroundLoss",
    "SurroundMatcher",
    "SurroundNet",
    "SurroundOutputs",
    "build_compact_surround_backbone",
    "build_surround_backbone",
]
