"""What ``predict`` returns, and the files that it writes."""

from .prediction import Prediction
from .writers import Writer, label_writer, writer_for

__all__ = ["Prediction", "Writer", "label_writer", "writer_for"]
