# The point model on soba_nano's trunk and pyramid.
_BASE_: soba_nano.yaml
ORIENT:
  RECIPE: soba_reppoints_nano
  HEAD:
    NAME: PointHead
  MATCHER:
    IOU_THRESHOLDS: [0.3, 0.4]  # for the control, MaxIoUMatcher
