_BASE_: Base-SOBA.yaml
ORIENT:
  RECIPE: soba_R50
  BACKBONE:
    NAME: resnet50.tv_in1k
