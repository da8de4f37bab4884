# SOBA-Net's anchor model with all three parts, on two narrow levels.
_BASE_: Base-Nano.yaml
MODEL:
  META_ARCHITECTURE: SOBANet
  BACKBONE:
    NAME: build_sccm_backbone
  FPN:
    OUT_CHANNELS: 48
    NORM: BN
ORIENT:
  RECIPE: soba_nano
  BACKBONE:
    STRIDES: [8, 16]
  NECK:
    EXTRA_LEVELS: False
  HEAD:
    NAME: AnchorHead
    DEPTH: 1
  MATCHER:
    NAME: SCLAMatcher
  LOSS:
    NAME: GDELoss
