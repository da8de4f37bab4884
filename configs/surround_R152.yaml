_BASE_: Base-Surround.yaml
ORIENT:
  BACKBONE:
    NAME: resnet152.a1h_in1k
