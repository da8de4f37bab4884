# Surround-Net as published, on DOTA-v1.0. See docs/surround-net.md for what we had to choose.
_BASE_: Base.yaml
MODEL:
  META_ARCHITECTURE: SurroundNet
  BACKBONE:
    NAME: build_surround_backbone
SOLVER:
  IMS_PER_BATCH: 16
  BASE_LR: 0.000125
  WEIGHT_DECAY: 0.0  # which makes AdamW plain Adam
  MAX_ITER: 346685  # 80 epochs of 69,337 windows
  CHECKPOINT_PERIOD: 20000
TEST:
  EVAL_PERIOD: 20000
ORIENT:
  WINDOW:
    SIZE: 600
    OVERLAP: 100
  AUGMENT:
    CROP: 600
    SCALES: [0.5, 1.0]
  SOLVER:
    WARMUP: 0.00144  # 500 steps
    DECAY: exponential
    FINAL_LR: 0.0382  # 0.96 an epoch
  TEST:
    SCALES: [0.5, 1.0]
    SCORE_THRESHOLD: 0.1
