"""The ``ORIENT`` node of Detectron2's config. Defaults are the publications', if any."""

from detectron2.config import CfgNode

from . import hardware

_RETIRED = ("ORIENT.AUGMENT.BUSY",)  # stored in released checkpoints, and passed over

_C = CfgNode()

_C.CLASSES = ()  # class names; empty takes them from the weights, or in training from the data
_C.PRECISION = "auto"  # auto (bf16 where it is native), bf16 or float32; for the network only

_C.DATA = CfgNode()
_C.DATA.PATH = ""  # a labelled folder that supplies DATASETS; set by --data
_C.DATA.LEVEL = 1  # HRSC2016 in that folder: 1 is "ship", 2 the kinds of ship, 3 their types
_C.DATA.CLASS_FIELD = ""  # GIS labels in that folder: the attribute that holds the class
_C.DATA.UNREADABLE = 0.05  # share of training images that may be skipped as damaged; 0 stops at one
_C.DATA.HOLD_OUT = 0.05  # share of training images kept for validation if there is no val split

_C.INPUT = CfgNode()
_C.INPUT.SCALE = 0.0  # resize factor in training and testing; 0 takes the weights' own, or else 1
_C.INPUT.LEVELS = 1  # of the image pyramid, each half the size of the one before; 0 learns it
_C.INPUT.HANDOVER = 80.0  # a larger object, in px at one level, belongs to the next; 0 learns it
_C.INPUT.LONGER_SIDE = 0  # first resize each image to this longer side, px; 0 keeps its size
_C.INPUT.RESOLUTION = 0.0  # resample rasters to this many m a pixel; 0 learns it; -1 never does
_C.INPUT.BANDS = ()  # which bands to read, counting from 1; empty takes all but alpha
_C.INPUT.DTYPE = ""  # the type of the values that the model takes; empty learns it, RANGE and more
_C.INPUT.RANGE = (0.0, 255.0)  # the dark and the bright end of those values
_C.INPUT.VALUE_RANGE = ()  # in predicting: two values of a raster to stretch to RANGE

_C.WINDOW = CfgNode()
_C.WINDOW.SIZE = 1024  # the largest side of the windows that cover a scene, px; 0 learns it
_C.WINDOW.OVERLAP = 200  # the least px that neighbouring windows share; -1 learns it

_C.AUGMENT = CfgNode()
_C.AUGMENT.CROP = 1024  # side of a training window, px; 0 fits it and INPUT.SCALE to the labels
_C.AUGMENT.LEAST_CROP = 192  # a fitted CROP lies between this and twice this, px
_C.AUGMENT.SCALES = (1.0,)  # a window is cut at one of these scales
_C.AUGMENT.JITTER = (1.0, 1.0)  # and a further factor from this range
_C.AUGMENT.FLIP = True  # flips and quarter turns
_C.AUGMENT.ROTATE = 0.0  # chance of a turn by any angle
_C.AUGMENT.PLAIN = 0.0  # chance that a crop gets neither JITTER nor ROTATE, and so stays sharp
_C.AUGMENT.UPRIGHT_CLASSES = ("storage-tank", "roundabout")  # round things, whose boxes do not turn
_C.AUGMENT.COLOR = 0.0  # strength of the gain, gamma and tint jitter
_C.AUGMENT.MOSAIC = 0.0  # chance that a window is made of up to four crops
_C.AUGMENT.ON_OBJECT = 0.5  # chance that a crop is placed on an object rather than anywhere
_C.AUGMENT.BALANCE = False  # place more crops on rare classes and crowds
_C.AUGMENT.MINED = 0.0  # chance that it is placed on a false alarm, once the run has found some
_C.AUGMENT.MIN_VISIBLE = 0.7  # an object with less of its area in the crop is ignored

_C.BACKBONE = CfgNode()
_C.BACKBONE.NAME = "resnet50.a1_in1k"  # a timm model
_C.BACKBONE.PRETRAINED = True  # start from timm's weights; False needs no download
_C.BACKBONE.STRIDES = (4, 8, 16, 32)  # the stages that feed the neck; later ones are cut off
_C.BACKBONE.FROZEN_NORM = False  # keep a pretrained trunk's BatchNorm as it is

_C.NECK = CfgNode()
_C.NECK.CHANNELS = (256, 256, 512)  # Surround-Net: width of each level, finest first
_C.NECK.CONTEXT = 0  # build_compact_surround_backbone: 7x7 blocks before each merge
_C.NECK.PYRAMID = "build_timm_fpn_backbone"  # build_sccm_backbone: the backbone that it wraps
_C.NECK.SCCM = True  # build_sccm_backbone: the strip-convolution gate
_C.NECK.EXTRA_LEVELS = True  # build_timm_fpn_backbone: two levels above the trunk's last

_C.HEAD = CfgNode()
_C.HEAD.NAME = "SurroundHead"  # an entry of HEAD_REGISTRY
_C.HEAD.CHANNELS = 256  # Surround-Net: width of the hidden layers
_C.HEAD.ATTENTION = True  # SurroundHead: centre-vertex attention and its mask loss
_C.HEAD.CENTRED = False  # CompactSurroundHead: predict a centre and a size, not four distances
_C.HEAD.REFINE = False  # CompactSurroundHead: look at each box again, and correct it and its score
_C.HEAD.DEPTH = 2  # SOBA-Net: convolutions in each tower
_C.HEAD.GROUP_NORM = False  # SOBA-Net: normalise after each of them

_C.MATCHER = CfgNode()
_C.MATCHER.NAME = "SurroundMatcher"  # an entry of MATCHER_REGISTRY
_C.MATCHER.DENSE = True  # SurroundMatcher: size-adaptive positives; False keeps the centre cell
_C.MATCHER.CELLS = 16  # EllipseMatcher: positive cells of an object large enough to hold them
_C.MATCHER.ALPHA = 3.0  # SCLAMatcher: the smaller, the further thresholds are lowered
_C.MATCHER.IOU_THRESHOLDS = (0.4, 0.5)  # MaxIoUMatcher: negative below, positive from

_C.LOSS = CfgNode()
_C.LOSS.NAME = "SurroundLoss"  # an entry of LOSS_REGISTRY
_C.LOSS.LAMBDA = 1.25  # SurroundLoss: weight of all terms but the heat map's
_C.LOSS.ALPHA2 = 0.5  # SurroundLoss: share of overlap, against centredness, in the quality target
_C.LOSS.ALPHA3 = 0.7  # SurroundLoss: share of the upright IoU, against the rotated, in that overlap
_C.LOSS.SURROUND_IOU = True  # SurroundLoss: False trains the ratios with plain smooth L1
_C.LOSS.RIGHT_ANGLE = True  # SurroundLoss: the right-angle constraint
_C.LOSS.PRODUCT = False  # SurroundLoss: multiply the box term by the auxiliary ones, as published
_C.LOSS.BETA = 15.0  # GDELoss: how soon the gradient saturates

_C.SOLVER = CfgNode()
_C.SOLVER.OPTIMIZER = "adamw"  # adamw, sgd, or muon (with AdamW for what is not a hidden kernel)
_C.SOLVER.MINUTES = 0.0  # wall time that sets SOLVER.MAX_ITER, unless 0; set by --minutes
_C.SOLVER.ACCUMULATE = 1  # parts that each process splits its share of a batch into, to save memory
_C.SOLVER.KEEP_CHECKPOINTS = 3  # periodic ones; the best and the final always stay
_C.SOLVER.WARMUP = 0.03  # share of SOLVER.MAX_ITER over which the rate rises
_C.SOLVER.DECAY = "cosine"  # cosine, exponential or steps (tenfold at 2/3 and 11/12)
_C.SOLVER.FINAL_LR = 0.02  # cosine and exponential: the last rate, as a share of SOLVER.BASE_LR
_C.SOLVER.TRUNK_RATE = 1.0  # a pretrained timm trunk learns at this share of the rate
_C.SOLVER.LAYER_DECAY = 1.0  # each block of a ViT learns at this share of the next one's rate
_C.SOLVER.CLIP_NORM = 35.0  # bound on the norm of the whole gradient
_C.SOLVER.AVERAGE = 0.0  # predict with weights averaged over this share of the run; 0 is off

_C.TEST = CfgNode()
_C.TEST.SCALES = (1.0,)  # the scene is searched at each of these scales
_C.TEST.SCORE_THRESHOLD = 0.05  # lower scores are dropped
_C.TEST.CANDIDATES = 0  # most boxes that enter NMS from one window; 0 is no cap
_C.TEST.NMS_THRESHOLD = 0.1  # a box goes when its IoU with a better one is above this
_C.TEST.VOTING = False  # average each kept box with the close ones that it suppressed
_C.TEST.DETECTIONS_PER_WINDOW = 0  # most boxes that leave NMS; 0 is no cap
_C.TEST.AUG_SCALES = (1.0,)  # with TEST.AUG.ENABLED: the scales whose results are fused
_C.TEST.AUG_TURNS = True  # with TEST.AUG.ENABLED: all four quarter turns; TEST.AUG.FLIP mirrors
_C.TEST.MASKED_BRANCHES = ""  # Surround-Net branches to silence, such as "ab"


def add_config(cfg: CfgNode) -> None:
    """Give `cfg` our keys. Configs made after ``import d2_orient`` have them already."""
    if "ORIENT" in cfg:
        return
    cfg.ORIENT = _C.clone()
    for key in _RETIRED:
        cfg.register_deprecated_key(key)
    if cfg.MODEL.DEVICE == "cuda":  # Detectron2's default, which crashes without a GPU
        cfg.MODEL.DEVICE = hardware.default_device()
