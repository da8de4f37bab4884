# What every detector of ours needs from Detectron2's own keys.
# Those marked "off" take effect once you give them another value.
VERSION: 2
MODEL:
  BACKBONE:
    FREEZE_AT: 0
  PIXEL_MEAN: [123.675, 116.28, 103.53]  # ImageNet's, in RGB; a timm trunk brings its own
  PIXEL_STD: [58.395, 57.12, 57.375]
  ROI_HEADS: {NUM_CLASSES: 0, SCORE_THRESH_TEST: 0.0, NMS_THRESH_TEST: -1.0}  # off
  RETINANET: {NUM_CLASSES: 0, SCORE_THRESH_TEST: 0.0, NMS_THRESH_TEST: -1.0, TOPK_CANDIDATES_TEST: 0}  # off
INPUT:
  FORMAT: RGB
  MIN_SIZE_TEST: 0  # never resize: the detector tiles large scenes itself
DATASETS:
  TRAIN: [dota_v1_train]
  TEST: [dota_v1_val]
SOLVER:
  STEPS: [1000000000]  # off
  WARMUP_ITERS: -1  # off
TEST:
  DETECTIONS_PER_IMAGE: 0  # off
CUDNN_BENCHMARK: True
