_BASE_: Base-Surround.yaml
ORIENT:
  RECIPE: surround_R101
  BACKBONE:
    NAME: resnet101.tv_in1k
