# surround_nano's recipe on ConvNeXt-T, with crops and a batch for the whole of DOTA on a GPU.
_BASE_: surround_nano.yaml
SOLVER:
  IMS_PER_BATCH: 16
  BASE_LR: 0.002
ORIENT:
  RECIPE: surround_large
  BACKBONE:
    NAME: convnext_tiny.fb_in22k
    STRIDES: [8, 16, 32]
  NECK:
    CHANNELS: [128, 192]
    CONTEXT: 0
  HEAD:
    CHANNELS: 128
  AUGMENT:
    LEAST_CROP: 384
  SOLVER:
    TRUNK_RATE: 0.06
