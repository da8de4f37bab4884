_BASE_: Base-SOBA.yaml
ORIENT:
  BACKBONE:
    NAME: resnet50.a1_in1k
