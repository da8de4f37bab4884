"""Labels and images, from files to training windows."""

from .catalog import register_dataset
from .mapper import RotatedDatasetMapper

__all__ = ["RotatedDatasetMapper", "register_dataset"]
