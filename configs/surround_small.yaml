# surround_nano's recipe with every layer trained, and a wider neck and head.
_BASE_: surround_nano.yaml
MODEL:
  BACKBONE:
    FREEZE_AT: 0
ORIENT:
  NECK:
    CHANNELS: [96]
  HEAD:
    CHANNELS: 64
