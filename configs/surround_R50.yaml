_BASE_: Base-Surround.yaml
ORIENT:
  BACKBONE:
    NAME: resnet50.a1_in1k
