# The recipe of weights/aerial.pth. Its model card has the command.
_BASE_: surround_small.yaml
SOLVER:
  MAX_ITER: 11000
TEST:
  EVAL_PERIOD: 0
ORIENT:
  RECIPE: aerial
  INPUT:
    RESOLUTION_RANGE: [0.15, 1.0]
  BACKBONE:
    STRIDES: [8, 16, 32]
  NECK:
    CHANNELS: [64, 128]
  AUGMENT:
    JITTER: [0.65, 1.5]
    LEAST_CROP: 192
    PLAIN: 0.25
    ROTATE: 0.6
    COLOR: 0.25
    ON_OBJECT: 0.9
