_BASE_: Base-SOBA.yaml
ORIENT:
  RECIPE: soba_R101
  BACKBONE:
    NAME: resnet101.tv_in1k
