# Surround-Net's four branches, with a cheaper neck and head and our own targets and losses.
_BASE_: Base-Nano.yaml
MODEL:
  META_ARCHITECTURE: SurroundNet
  BACKBONE:
    NAME: build_compact_surround_backbone
ORIENT:
  BACKBONE:
    STRIDES: [4, 8, 16]
  NECK:
    CHANNELS: [32, 64]
  HEAD:
    NAME: CompactSurroundHead
    CHANNELS: 32
  MATCHER:
    NAME: EllipseMatcher
  LOSS:
    NAME: BranchQualityLoss
