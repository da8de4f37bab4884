"""Windows over a scene; merging, joining and fusing what they return."""

from .detections import Detections
from .resampling import Pixels, PixelSize, Resize, warp
from .search import Search, Subject
from .windows import Window, cover, window_and_overlap

__all__ = [
    "Detections",
    "PixelSize",
    "Pixels",
    "Resize",
    "Search",
    "Subject",
    "Window",
    "cover",
    "warp",
    "window_and_overlap",
]
