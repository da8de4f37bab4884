_BASE_: Base-SOBA.yaml
ORIENT:
  RECIPE: soba_R101
  BACKBONE:
    NAME: resnet101.a1h_in1k
