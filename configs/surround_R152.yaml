_BASE_: Base-Surround.yaml
ORIENT:
  RECIPE: surround_R152
  BACKBONE:
    NAME: resnet152.tv_in1k
