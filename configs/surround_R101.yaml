_BASE_: Base-Surround.yaml
ORIENT:
  RECIPE: surround_R101
  BACKBONE:
    NAME: resnet101.a1h_in1k
