"""Each of our keys with its meaning, default and range. Defaults are the publications', if any.

A key that is added later must default to the behaviour before it, as earlier checkpoints lack it.
"""

import enum
from typing import Any, NamedTuple

from detectron2.config import CfgNode

from ..system import hardware
from .ranges import (
    ANY,
    EMPTY,
    MOST_LEVELS,
    NOT_NEGATIVE,
    POSITIVE,
    RISING,
    SCALE,
    SHARE,
    Range,
    at_least,
    between,
    each,
    either,
    one_of,
)
from .values import assign, flatten


class Role(enum.Enum):
    """Whether a key travels with the weights."""

    NETWORK = enum.auto()  # It decides what the tensors are.
    MODEL = enum.auto()  # It says how they are used. Fine-tuning chooses it anew.
    RUN = enum.auto()  # It belongs to one run or one machine.


class Key(NamedTuple):
    """What is known of a config key."""

    default: Any
    range: Range = ANY
    role: Role = Role.RUN
    open: Any = None  # The value that leaves the choice to a checkpoint or to the data.
    item: Any = None  # An example of an item, for a list that is empty by default.


_SIDE = between(32, 32768)
_THRESHOLDS = Range("two rising IoUs", lambda pair: len(pair) == 2 and 0 < pair[0] <= pair[1] <= 1)
_BRANCHES = Range("letters from abcd", lambda value: set(value) <= set("abcd"))

KEYS = {
    # The shipped config that this one builds on. What differs from it counts as the user's.
    "ORIENT.RECIPE": Key(""),
    # The class names, in the order of pred_classes.
    "ORIENT.CLASSES": Key((), role=Role.MODEL, open=(), item=""),
    # Those of them that the model gives a heading. Training takes them from the labels.
    "ORIENT.HEADING_CLASSES": Key((), role=Role.MODEL, item=""),
    # For the network only. auto is bf16 where that is native, and float16 on a V100 or T4.
    "ORIENT.PRECISION": Key("auto", one_of("auto", "bf16", "float16", "float32")),
    # A labelled folder that supplies DATASETS. --data sets it.
    "ORIENT.DATA.PATH": Key(""),
    # The folders of any further --data flags.
    "ORIENT.DATA.MORE_PATHS": Key((), item=""),
    # Only labels of these classes are used, if any are named. --classes sets it.
    "ORIENT.DATA.CLASSES": Key((), item=""),
    # OLD=NEW pairs for the labels' classes, applied before that. --rename sets it.
    "ORIENT.DATA.RENAME": Key((), item=""),
    # HRSC2016 in that folder: 1 is "ship", 2 the kinds of ship, 3 their types.
    "ORIENT.DATA.LEVEL": Key(1, one_of(1, 2, 3)),
    # GIS labels in that folder: the attribute that holds the class.
    "ORIENT.DATA.CLASS_FIELD": Key(""),
    # Share of training images that may be skipped as damaged; 0 stops at one.
    "ORIENT.DATA.UNREADABLE": Key(0.05, SHARE),
    # Share of training images kept for validation if there is no val split.
    "ORIENT.DATA.HOLD_OUT": Key(0.05, between(0, 0.5)),
    # The factor by which images are resized, in training and testing.
    "ORIENT.INPUT.SCALE": Key(0.0, SCALE, role=Role.MODEL, open=0),
    # The levels of the image pyramid, each half the size of the one before.
    "ORIENT.INPUT.LEVELS": Key(1, between(1, MOST_LEVELS), role=Role.MODEL, open=0),
    # An object of more px than this at one level belongs to the next.
    "ORIENT.INPUT.HANDOVER": Key(80.0, at_least(16), role=Role.MODEL, open=0),
    # First resize each image to this longer side, px; 0 keeps its size.
    "ORIENT.INPUT.LONGER_SIDE": Key(0, either(_SIDE, one_of(0)), role=Role.MODEL),
    # Rasters are resampled to this many metres a pixel. With -1 they never are.
    "ORIENT.INPUT.RESOLUTION": Key(0.0, either(POSITIVE, one_of(-1)), role=Role.MODEL, open=0),
    # Without a RESOLUTION, a raster with finer or coarser pixels is resampled into this range.
    "ORIENT.INPUT.RESOLUTION_RANGE": Key((), either(RISING, EMPTY), role=Role.MODEL, item=0.0),
    # Which bands to read, counting from 1; empty takes all but alpha.
    "ORIENT.INPUT.BANDS": Key((), each(at_least(1), optional=True), role=Role.MODEL, item=0),
    # The type of the images' values. If empty, training measures it and RANGE.
    "ORIENT.INPUT.DTYPE": Key("", role=Role.MODEL, open=""),
    # The dark and the bright end of the images' values.
    "ORIENT.INPUT.RANGE": Key((0.0, 255.0), RISING, role=Role.MODEL),
    # In predicting: two values of a raster to stretch to RANGE.
    "ORIENT.INPUT.VALUE_RANGE": Key((), either(RISING, EMPTY), item=0.0),
    # The largest side of the windows that cover a scene, in px.
    "ORIENT.WINDOW.SIZE": Key(1024, _SIDE, role=Role.MODEL, open=0),
    # Neighbouring windows share at least this many px.
    "ORIENT.WINDOW.OVERLAP": Key(200, NOT_NEGATIVE, role=Role.MODEL, open=-1),
    # Pad every window to SIZE, for a network whose outputs depend on the size of its input.
    "ORIENT.WINDOW.PADDED": Key(False, role=Role.MODEL),
    # The side of a training window, in px.
    "ORIENT.AUGMENT.CROP": Key(1024, between(64, 32768), open=0),
    # A learned CROP lies between this and twice this, in px.
    "ORIENT.AUGMENT.LEAST_CROP": Key(192, between(64, 16384)),
    # A window is cut at one of these scales.
    "ORIENT.AUGMENT.SCALES": Key((1.0,), each(SCALE)),
    # A further factor is drawn from this range.
    "ORIENT.AUGMENT.JITTER": Key((1.0, 1.0), each(SCALE, 2)),
    # Flips and quarter turns.
    "ORIENT.AUGMENT.FLIP": Key(True),
    # Chance of a turn by any angle.
    "ORIENT.AUGMENT.ROTATE": Key(0.0, SHARE),
    # Chance that a crop gets neither JITTER nor ROTATE, and so stays sharp.
    "ORIENT.AUGMENT.PLAIN": Key(0.0, SHARE),
    # Round things, whose boxes do not turn.
    "ORIENT.AUGMENT.UPRIGHT_CLASSES": Key(("storage-tank", "roundabout")),
    # Strength of the gain, gamma and tint jitter.
    "ORIENT.AUGMENT.COLOR": Key(0.0, SHARE),
    # Chance that a window is made of up to four crops.
    "ORIENT.AUGMENT.MOSAIC": Key(0.0, SHARE),
    # Chance that a crop is placed on an object rather than anywhere.
    "ORIENT.AUGMENT.ON_OBJECT": Key(0.5, SHARE),
    # Place more crops on rare classes and crowds.
    "ORIENT.AUGMENT.BALANCE": Key(False),
    # The chance that a crop is placed on a false alarm, once some are found.
    "ORIENT.AUGMENT.MINED": Key(0.0, SHARE),
    # An object with less of its area in the crop is ignored.
    "ORIENT.AUGMENT.MIN_VISIBLE": Key(0.7, SHARE),
    # A timm model.
    "ORIENT.BACKBONE.NAME": Key("resnet50.a1_in1k", role=Role.NETWORK),
    # Start from timm's weights; False needs no download.
    "ORIENT.BACKBONE.PRETRAINED": Key(True),
    # The stages that feed the neck; later ones are cut off.
    "ORIENT.BACKBONE.STRIDES": Key((4, 8, 16, 32), each(POSITIVE), role=Role.NETWORK),
    # Keep a pretrained trunk's BatchNorm as it is.
    "ORIENT.BACKBONE.FROZEN_NORM": Key(False),
    # Surround-Net: width of each level, finest first.
    "ORIENT.NECK.CHANNELS": Key((256, 256, 512), each(POSITIVE), role=Role.NETWORK),
    # build_compact_surround_backbone: 7x7 blocks before each merge.
    "ORIENT.NECK.CONTEXT": Key(0, NOT_NEGATIVE, role=Role.NETWORK),
    # build_sccm_backbone: the backbone that it wraps.
    "ORIENT.NECK.PYRAMID": Key("build_timm_fpn_backbone", role=Role.NETWORK),
    # build_sccm_backbone: the strip-convolution gate.
    "ORIENT.NECK.SCCM": Key(True, role=Role.NETWORK),
    # build_timm_fpn_backbone: two levels above the trunk's last.
    "ORIENT.NECK.EXTRA_LEVELS": Key(True, role=Role.NETWORK),
    # An entry of HEAD_REGISTRY.
    "ORIENT.HEAD.NAME": Key("SurroundHead", role=Role.NETWORK),
    # Surround-Net: width of the hidden layers.
    "ORIENT.HEAD.CHANNELS": Key(256, POSITIVE, role=Role.NETWORK),
    # SurroundHead: centre-vertex attention and its mask loss.
    "ORIENT.HEAD.ATTENTION": Key(True, role=Role.NETWORK),
    # CompactSurroundHead: predict a centre and a size, not four distances.
    "ORIENT.HEAD.CENTRED": Key(False, role=Role.NETWORK),
    # CompactSurroundHead: look at each box again, and correct it and its score.
    "ORIENT.HEAD.REFINE": Key(False, role=Role.NETWORK),
    # With REFINE: learn the heading of the classes whose labels have one.
    "ORIENT.HEAD.HEADING": Key(False),
    # SOBA-Net: convolutions in each tower.
    "ORIENT.HEAD.DEPTH": Key(2, NOT_NEGATIVE, role=Role.NETWORK),
    # SOBA-Net: normalise after each of them.
    "ORIENT.HEAD.GROUP_NORM": Key(False, role=Role.NETWORK),
    # An entry of MATCHER_REGISTRY.
    "ORIENT.MATCHER.NAME": Key("SurroundMatcher"),
    # SurroundMatcher: size-adaptive positives; False keeps the centre cell.
    "ORIENT.MATCHER.DENSE": Key(True),
    # EllipseMatcher: positive cells of an object large enough to hold them.
    "ORIENT.MATCHER.CELLS": Key(16, POSITIVE),
    # SCLAMatcher: the smaller, the further thresholds are lowered.
    "ORIENT.MATCHER.ALPHA": Key(3.0, POSITIVE),
    # MaxIoUMatcher: negative below, positive from.
    "ORIENT.MATCHER.IOU_THRESHOLDS": Key((0.4, 0.5), _THRESHOLDS),
    # An entry of LOSS_REGISTRY.
    "ORIENT.LOSS.NAME": Key("SurroundLoss"),
    # SurroundLoss: weight of all terms but the heat map's.
    "ORIENT.LOSS.LAMBDA": Key(1.25, NOT_NEGATIVE),
    # SurroundLoss: share of overlap, against centredness, in the quality target.
    "ORIENT.LOSS.ALPHA2": Key(0.5, SHARE),
    # SurroundLoss: share of the upright IoU, against the rotated, in that overlap.
    "ORIENT.LOSS.ALPHA3": Key(0.7, SHARE),
    # SurroundLoss: False trains the ratios with plain smooth L1.
    "ORIENT.LOSS.SURROUND_IOU": Key(True),
    # SurroundLoss: the right-angle constraint.
    "ORIENT.LOSS.RIGHT_ANGLE": Key(True),
    # SurroundLoss: multiply the box term by the auxiliary ones, as published.
    "ORIENT.LOSS.PRODUCT": Key(False),
    # GDELoss: how soon the gradient saturates.
    "ORIENT.LOSS.BETA": Key(15.0, POSITIVE),
    # adamw, sgd, or muon (with AdamW for what is not a hidden kernel).
    "ORIENT.SOLVER.OPTIMIZER": Key("adamw", one_of("adamw", "muon", "sgd")),
    # The wall time that SOLVER.MAX_ITER is fitted to. --minutes sets it.
    "ORIENT.SOLVER.MINUTES": Key(0.0, POSITIVE, open=0),
    # Parts that each process splits its share of a batch into, to save memory.
    "ORIENT.SOLVER.ACCUMULATE": Key(1, POSITIVE),
    # Periodic ones; the best and the final always stay.
    "ORIENT.SOLVER.KEEP_CHECKPOINTS": Key(3, at_least(2)),
    # Share of SOLVER.MAX_ITER over which the rate rises.
    "ORIENT.SOLVER.WARMUP": Key(0.03, SHARE),
    # cosine, exponential or steps (tenfold at 2/3 and 11/12).
    "ORIENT.SOLVER.DECAY": Key("cosine", one_of("cosine", "exponential", "steps")),
    # cosine and exponential: the last rate, as a share of SOLVER.BASE_LR.
    "ORIENT.SOLVER.FINAL_LR": Key(0.02, SHARE),
    # A pretrained timm trunk learns at this share of the rate.
    "ORIENT.SOLVER.TRUNK_RATE": Key(1.0, NOT_NEGATIVE),
    # Each block of a ViT learns at this share of the next one's rate.
    "ORIENT.SOLVER.LAYER_DECAY": Key(1.0, SHARE),
    # Bound on the norm of the whole gradient.
    "ORIENT.SOLVER.CLIP_NORM": Key(35.0, POSITIVE),
    # Predict with weights averaged over this share of the run; 0 is off.
    "ORIENT.SOLVER.AVERAGE": Key(0.0, SHARE),
    # The scene is searched at each of these scales.
    "ORIENT.TEST.SCALES": Key((1.0,), each(SCALE), role=Role.MODEL),
    # Lower scores are dropped.
    "ORIENT.TEST.SCORE_THRESHOLD": Key(0.05, SHARE, role=Role.MODEL),
    # The score with the best F1 on validation, which a checkpoint supplies.
    "ORIENT.TEST.BEST_THRESHOLD": Key(0.3, SHARE),
    # The same for each class, where it is not 0. Setting BEST_THRESHOLD leaves these out.
    "ORIENT.TEST.CLASS_THRESHOLDS": Key((), each(SHARE, optional=True), item=0.0),
    # Most boxes that enter NMS from one window; 0 is no cap.
    "ORIENT.TEST.CANDIDATES": Key(0, NOT_NEGATIVE, role=Role.MODEL),
    # A box goes when its IoU with a better one is above this.
    "ORIENT.TEST.NMS_THRESHOLD": Key(0.1, SHARE, role=Role.MODEL),
    # Average each kept box with the close ones that it suppressed.
    "ORIENT.TEST.VOTING": Key(False, role=Role.MODEL),
    # Most boxes that leave NMS; 0 is no cap.
    "ORIENT.TEST.DETECTIONS_PER_WINDOW": Key(0, NOT_NEGATIVE, role=Role.MODEL),
    # With TEST.AUG.ENABLED: the scales whose results are fused.
    "ORIENT.TEST.AUG_SCALES": Key((1.0,), each(SCALE), role=Role.MODEL),
    # With TEST.AUG.ENABLED: all four quarter turns; TEST.AUG.FLIP mirrors.
    "ORIENT.TEST.AUG_TURNS": Key(True, role=Role.MODEL),
    # Surround-Net branches to silence, such as "ab".
    "ORIENT.TEST.MASKED_BRANCHES": Key("", _BRANCHES, role=Role.MODEL),
}

# Released config files may hold these, which are passed over.
RETIRED = ("ORIENT.AUGMENT.BUSY",)

# Only Detectron2's main branch has these. With them, 0.6 reads the config files that it wrote.
_MAIN_BRANCH = {
    "FLOAT32_PRECISION": "",
    "DATALOADER.REPEAT_SQRT": True,
    "MODEL.ROI_BOX_HEAD.USE_FED_LOSS": False,
    "MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE": False,
    "MODEL.ROI_BOX_HEAD.FED_LOSS_FREQ_WEIGHT_POWER": 0.5,
    "MODEL.ROI_BOX_HEAD.FED_LOSS_NUM_CLASSES": 50,
    "SOLVER.BASE_LR_END": 0.0,
    "SOLVER.NUM_DECAYS": 3,
    "SOLVER.RESCALE_INTERVAL": False,
}


def add_config(cfg: CfgNode) -> None:
    """Give `cfg` our keys. Configs made after ``import d2_orient`` have them already."""
    if "ORIENT" in cfg:
        return
    present = flatten(cfg)
    assign(cfg, {name: value for name, value in _MAIN_BRANCH.items() if name not in present})
    assign(cfg, {name: key.default for name, key in KEYS.items()})
    for name in RETIRED:
        cfg.register_deprecated_key(name)
    if cfg.MODEL.DEVICE == "cuda":  # Detectron2's default, which crashes without a GPU
        cfg.MODEL.DEVICE = hardware.default_device()
