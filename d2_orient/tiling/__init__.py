"""Windows over a scene; merging, joining and fusing what they return."""

from .detections import Detections
from .resampling import Pixels, PixelSize, Resize, warp
from .search import Search
from .windows import Window, cover

__all__ = ["Detections", "PixelSize", "Pixels", "Resize", "Search", "Window", "cover", "warp"]
