_BASE_: Base-Surround.yaml
ORIENT:
  RECIPE: surround_R50
  BACKBONE:
    NAME: resnet50.tv_in1k
