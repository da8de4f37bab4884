_BASE_: Base-Surround.yaml
ORIENT:
  BACKBONE:
    NAME: resnet101.a1h_in1k
