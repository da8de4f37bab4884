# surround_nano's recipe on a larger network, for accuracy.
_BASE_: surround_nano.yaml
ORIENT:
  BACKBONE:
    NAME: resnet18.a1_in1k
  NECK:
    CHANNELS: [96]
  HEAD:
    CHANNELS: 64
