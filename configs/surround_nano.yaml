# Surround-Net's four branches, with a cheaper neck and head and our own targets and losses.
_BASE_: Base-Nano.yaml
MODEL:
  META_ARCHITECTURE: SurroundNet
  BACKBONE:
    NAME: build_compact_surround_backbone
    FREEZE_AT: 1  # the stem, whose large map would take a fifth of a step
ORIENT:
  RECIPE: surround_nano
  BACKBONE:
    STRIDES: [8, 16]
  NECK:
    CHANNELS: [64]
    CONTEXT: 1
  HEAD:
    NAME: CompactSurroundHead
    CHANNELS: 48
    CENTRED: True
    REFINE: True
    HEADING: True
  MATCHER:
    NAME: EllipseMatcher
  LOSS:
    NAME: BranchQualityLoss
  AUGMENT:
    PLAIN: 0.4
    MOSAIC: 0.85
    ON_OBJECT: 0.95
  TEST:
    SCORE_THRESHOLD: 0.1
    NMS_THRESHOLD: 0.3
