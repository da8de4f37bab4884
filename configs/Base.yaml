# What every detector of ours needs from Detectron2's own keys.
VERSION: 2
MODEL:
  BACKBONE:
    FREEZE_AT: 0
  PIXEL_MEAN: [123.675, 116.28, 103.53]  # timm's RGB statistics
  PIXEL_STD: [58.395, 57.12, 57.375]
INPUT:
  FORMAT: RGB
  MIN_SIZE_TEST: 0  # never resize: the detector tiles large scenes itself
DATASETS:
  TRAIN: [dota_v1_train]
  TEST: [dota_v1_val]
CUDNN_BENCHMARK: True
