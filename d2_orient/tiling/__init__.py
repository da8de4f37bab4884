"""Windows over a scene, and merging what they return."""

from .merging import Detections, merge, place_in_scene
from .windows import Window, cover, fit_factor

__all__ = ["Detections", "Window", "cover", "fit_factor", "merge", "place_in_scene"]
