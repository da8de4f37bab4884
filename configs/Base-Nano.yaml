# Our compact recipe, which learns in minutes on a CPU.
_BASE_: Base.yaml
SOLVER:
  IMS_PER_BATCH: 8
  BASE_LR: 0.002
  WEIGHT_DECAY: 0.05
  MAX_ITER: 0  # from the number of objects
TEST:
  EVAL_PERIOD: 5000
ORIENT:
  BACKBONE:
    NAME: mobilenetv4_conv_small.e2400_r224_in1k
  INPUT:
    LEVELS: 0  # from the labels, as is SCALE
    HANDOVER: 0.0
  WINDOW:  # from the labels
    SIZE: 0
    OVERLAP: -1
  AUGMENT:
    CROP: 0  # from the labels
    JITTER: [0.7, 1.4]
    ROTATE: 0.5
    COLOR: 0.2
    MOSAIC: 0.75
    ON_OBJECT: 0.8
    MINED: 0.2
    BALANCE: True
  SOLVER:
    OPTIMIZER: muon
    CLIP_NORM: 10.0
    AVERAGE: 0.05
  TEST:
    VOTING: True
