"""What ``predict`` returns, and the files that it writes."""

from .prediction import Prediction
from .writers import Writer, writer_for

__all__ = ["Prediction", "Writer", "writer_for"]
