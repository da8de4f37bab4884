"""One scene's detections, in its pixels and on the ground."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from .. import geometry
from ..data.rasters import Georeference
from ..data.rasters.georeference import metres_from_first
from ..errors import DataError
from ..evaluation.scoring import Found

GROUND_FIELDS = ("length_m", "width_m", "bearing")


@dataclass(frozen=True)
class Prediction:
    """The objects found in one image, best first."""

    image: Path
    name: str  # tells the image from the other inputs
    found: Found
    class_names: tuple[str, ...]
    georeference: Georeference | None

    def __len__(self) -> int:
        return len(self.found.scores)

    def from_score(self, threshold: float) -> "Prediction":
        """Those that score at least `threshold`."""
        return replace(self, found=self.found.take(self.found.scores >= threshold))

    @property
    def corners(self) -> np.ndarray:
        """``[N, 4, 2]`` in pixels."""
        return self.found.quads

    @property
    def scores(self) -> np.ndarray:
        """``[N]``, from 0 to 1."""
        return self.found.scores

    @property
    def classes(self) -> list[str]:
        """The name of each object's class."""
        return [self.class_names[index] for index in self.found.classes.tolist()]

    @property
    def map_corners(self) -> np.ndarray:
        """``[N, 4, 2]`` in the raster's CRS."""
        return self._grid.to_map(self.corners)

    @cached_property
    def lon_lat(self) -> np.ndarray:
        """``[N, 4, 2]`` in degrees. Each object's longitudes run on across the antimeridian."""
        points = self._grid.to_lon_lat(self.corners)
        first = (points[:, :1, 0] + 180) % 360 - 180
        points[..., 0] += 360 * np.round((first - points[..., 0]) / 360)
        return points

    @property
    def ground(self) -> np.ndarray:
        """``[N, 3]``: length and width in metres, and the long axis's bearing in degrees."""
        metres = metres_from_first(self.lon_lat)
        # Between the middles of opposite sides, which is exact for a rectangle.
        axes = (metres[:, 1:3] - metres[:, :2] + metres[:, [2, 3]] - metres[:, [3, 0]]) / 2
        sides = np.linalg.norm(axes, axis=2)
        east, north = axes[np.arange(len(axes)), sides.argmax(1)].T
        width = geometry.signed_area(torch.from_numpy(metres)).abs().numpy() / sides.max(1)
        bearing = np.degrees(np.arctan2(east, north)).round(2) % 180
        return np.column_stack([sides.max(1).round(3), width.round(3), bearing.round(2)])

    @property
    def _grid(self) -> Georeference:
        if self.georeference is None:
            raise not_on_a_map(self.image)
        return self.georeference


def not_on_a_map(image: Path) -> DataError:
    """The error for an image whose objects have no place on a map."""
    return DataError(
        f"{image} is not georeferenced (it needs a CRS and a pixel grid), so its objects have no "
        "place on a map. For pixels, make --output a .csv file or a folder"
    )


def rings(quads: np.ndarray) -> np.ndarray:
    """``[N, 5, 2]``: closed, and counter-clockwise on a map."""
    clockwise = (geometry.signed_area(torch.from_numpy(quads)) < 0).numpy()
    return np.where(clockwise[:, None, None], quads[:, [0, 3, 2, 1, 0]], quads[:, [0, 1, 2, 3, 0]])
