_BASE_: Base-SOBA.yaml
ORIENT:
  BACKBONE:
    NAME: resnet101.a1h_in1k
