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
  MAX_ITER: 260000  # 80 epochs of 52,000 windows, the share of train in 69,337
  CHECKPOINT_PERIOD: 20000
TEST:
  EVAL_PERIOD: 20000
ORIENT:
  WINDOW:
    SIZE: 600
    OVERLAP: 100
  AUGMENT:
    CROP: 600
    SCALES: [0.5, 1.0, 1.0, 1.0]  # a scene has a quarter as many tiles at half its size
    JITTER: [0.9, 1.1]
    ROTATE: 0.5
    COLOR: 0.2
  SOLVER:
    WARMUP: 0.00192  # 500 steps
    DECAY: exponential
    FINAL_LR: 0.0382  # 0.96 an epoch
  TEST:
    SCALES: [0.5, 1.0]
    SCORE_THRESHOLD: 0.1
    NMS_THRESHOLD: 0.2  # at 0.1, parked planes suppress each other
