_BASE_: soba_R101.yaml
ORIENT:
  RECIPE: soba_reppoints_R101
  WINDOW:
    PADDED: True  # GroupNorm takes its statistics from the whole window
  HEAD:
    NAME: PointHead
    DEPTH: 3
    GROUP_NORM: True
  MATCHER:
    IOU_THRESHOLDS: [0.3, 0.4]  # for the control, MaxIoUMatcher
