_BASE_: Base-SOBA.yaml
SOLVER:
  BASE_LR: 0.0001
  WEIGHT_DECAY: 0.05
  MAX_ITER: 104000  # 12 epochs of about 104,000 windows at three scales
ORIENT:
  RECIPE: soba_ViTB
  BACKBONE:
    NAME: vit_base_patch16_224.mae  # these weights are CC BY-NC 4.0
  NECK:
    PYRAMID: build_vit_pyramid_backbone
  WINDOW:
    PADDED: True  # so that the table of positions is stretched as in training
  AUGMENT:
    SCALES: [0.5, 1.0, 1.5]
    JITTER: [1.0, 1.0]
  SOLVER:
    OPTIMIZER: adamw
    WARMUP: 0.0048  # 500 steps
    LAYER_DECAY: 0.75
  TEST:
    SCALES: [0.5, 1.0, 1.5]
