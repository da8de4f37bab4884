_BASE_: Base-SOBA.yaml
ORIENT:
  RECIPE: soba_R50
  BACKBONE:
    NAME: resnet50.a1_in1k
