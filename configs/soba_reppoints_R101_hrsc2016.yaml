_BASE_: soba_reppoints_R101.yaml
DATASETS:
  TRAIN: [hrsc2016_trainval]
  TEST: [hrsc2016_test]
SOLVER:
  MAX_ITER: 5142  # 100 epochs of 617 images
ORIENT:
  RECIPE: soba_reppoints_R101_hrsc2016
  DATA:
    HOLD_OUT: 0.0
  INPUT:
    LONGER_SIDE: 800
  WINDOW:
    SIZE: 800
  AUGMENT:
    CROP: 800
    ON_OBJECT: 0.0
  SOLVER:
    WARMUP: 0.097  # 500 steps
