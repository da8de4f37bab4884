_BASE_: soba_reppoints_R101.yaml
DATASETS:
  TRAIN: [ucas_aod_trainval]
  TEST: [ucas_aod_test]
SOLVER:
  MAX_ITER: 10570  # 120 epochs of 1,057 images
ORIENT:
  RECIPE: soba_reppoints_R101_ucas_aod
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
    WARMUP: 0.047  # 500 steps
