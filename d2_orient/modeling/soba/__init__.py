"""SOBA-Net: a two-stage dense detector on a pyramid, with anchors or with point sets.

Further shapes: A cells over all levels, K candidates of an object.
"""

from .anchor_head import AnchorHead
from .detector import SOBANet
from .grid import Grid, Level
from .losses import GDELoss, L1Loss, SmoothL1Loss
from .matchers import ATSSMatcher, Matches, MaxIoUMatcher, SCLAMatcher
from .point_head import PointHead
from .sampled_conv import SampledConv
from .sccm import SCCM, build_sccm_backbone
from .stages import DeltaStage, PointStage, SOBAOutputs

__all__ = [
    "SCCM",
    "ATSSMatcher",
    "AnchorHead",
    "DeltaStage",
    "GDELoss",
    "Grid",
    "L1Loss",
    "Level",
    "Matches",
    "MaxIoUMatcher",
    "PointHead",
    "PointStage",
    "SCLAMatcher",
    "SOBANet",
    "SOBAOutputs",
    "SampledConv",
    "SmoothL1Loss",
    "build_sccm_backbone",
]
