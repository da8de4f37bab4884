_BASE_: Base-Surround.yaml
ORIENT:
  RECIPE: surround_R152
  BACKBONE:
    NAME: resnet152.a1h_in1k
