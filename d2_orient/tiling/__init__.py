"""Windows over a scene, and merging what they return."""

from .merging import Detections, merge, place_in_scene
from .windows import Window, cover

__all__ = ["Detections", "Window", "cover", "merge", "place_in_scene"]
