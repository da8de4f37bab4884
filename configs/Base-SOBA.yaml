# SOBA-Net's anchor model on DOTA-v1.0. See docs/soba-net.md for what we had to choose.
_BASE_: Base.yaml
MODEL:
  META_ARCHITECTURE: SOBANet
  BACKBONE:
    NAME: build_sccm_backbone
    FREEZE_AT: 2
SOLVER:
  IMS_PER_BATCH: 12
  BASE_LR: 0.012
  WEIGHT_DECAY: 0.0001
  MAX_ITER: 16000  # 12 epochs of about 16,000 windows
TEST:
  EVAL_PERIOD: 5000
ORIENT:
  BACKBONE:
    STRIDES: [8, 16, 32]
    FROZEN_NORM: True
  HEAD:
    NAME: AnchorHead
  MATCHER:
    NAME: SCLAMatcher
  LOSS:
    NAME: GDELoss
  AUGMENT:
    ROTATE: 0.5
    JITTER: [0.75, 1.25]
  SOLVER:
    OPTIMIZER: sgd
    WARMUP: 0.03125  # 500 steps
    DECAY: steps
  TEST:
    NMS_THRESHOLD: 0.2  # at 0.1, parked planes suppress each other
