"""Windows over a scene; merging, joining and fusing what they return."""

from .area import Area
from .detections import Detections
from .pyramid import Halved, Pyramid, object_sizes
from .resampling import Pixels, PixelSize, Resize, warp
from .search import SceneInput, Search
from .windows import Window, cover, window_and_overlap

__all__ = [
    "Area",
    "Detections",
    "Halved",
    "PixelSize",
    "Pixels",
    "Pyramid",
    "Resize",
    "SceneInput",
    "Search",
    "Window",
    "cover",
    "object_sizes",
    "warp",
    "window_and_overlap",
]
