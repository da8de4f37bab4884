# surround_nano for longer runs: a wider neck and head, and larger crops with more background.
_BASE_: surround_nano.yaml
ORIENT:
  RECIPE: surround_small
  NECK:
    CHANNELS: [96]
  HEAD:
    CHANNELS: 64
  AUGMENT:
    LEAST_CROP: 256
