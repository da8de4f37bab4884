# Each group is a config with overrides, and each row adds its own.
# A row with `weights_of` trains nothing: it scores the weights of that row.
- title: SOBA-Net, anchors
  config: soba_nano
  opts: &none
    ORIENT.TEST.VOTING: False
    ORIENT.NECK.SCCM: False
    ORIENT.MATCHER.NAME: MaxIoUMatcher
    ORIENT.LOSS.NAME: SmoothL1Loss
  rows:
    none: {}
    SCCM: {ORIENT.NECK.SCCM: True}
    SC-LA: {ORIENT.MATCHER.NAME: SCLAMatcher}
    GDE: {ORIENT.LOSS.NAME: GDELoss}
    all: &all {ORIENT.NECK.SCCM: True, ORIENT.MATCHER.NAME: SCLAMatcher, ORIENT.LOSS.NAME: GDELoss}
    ATSS: {ORIENT.MATCHER.NAME: ATSSMatcher}

- title: SOBA-Net, points
  config: soba_reppoints_nano
  opts:
    <<: *none
    ORIENT.LOSS.NAME: L1Loss
  rows:
    none: {}
    all: *all

- title: Surround-Net
  config: surround_nano
  opts:
    MODEL.BACKBONE.FREEZE_AT: 0
    ORIENT.BACKBONE.STRIDES: [4, 8, 16]
    ORIENT.NECK.CHANNELS: [32, 64]
    ORIENT.HEAD.CHANNELS: 32
    ORIENT.NECK.CONTEXT: 0
    ORIENT.AUGMENT.BALANCE: False
    ORIENT.AUGMENT.PLAIN: 0
    ORIENT.AUGMENT.MOSAIC: 0.75
    ORIENT.AUGMENT.ON_OBJECT: 0.8
    ORIENT.TEST.SCORE_THRESHOLD: 0.05
    ORIENT.TEST.NMS_THRESHOLD: 0.1
    ORIENT.HEAD.NAME: SurroundHead
    ORIENT.MATCHER.NAME: SurroundMatcher
    ORIENT.LOSS.NAME: SurroundLoss
    ORIENT.TEST.VOTING: False
  rows:
    published: {}
    no attention: {ORIENT.HEAD.ATTENTION: False}
    centre cell only: {ORIENT.MATCHER.DENSE: False}
    no right-angle loss: {ORIENT.LOSS.RIGHT_ANGLE: False}
    smooth L1 for Surround IoU: {ORIENT.LOSS.SURROUND_IOU: False}
    a and b masked: {weights_of: published, ORIENT.TEST.MASKED_BRANCHES: ab}
    c and d masked: {weights_of: published, ORIENT.TEST.MASKED_BRANCHES: cd}
