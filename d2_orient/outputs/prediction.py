"""One scene's detections, in its pixels and on the ground."""

import io
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from .. import geometry
from ..data.fronts import fronts_of
from ..data.rasters import Georeference, Raster, open_raster
from ..data.rasters.georeference import metres_from_first
from ..data.regions import Regions
from ..errors import DataError
from ..evaluation.drawing import draw_scene
from ..evaluation.scoring import PolygonDetections
from ..system.extras import require


@dataclass(frozen=True)
class Prediction:
    """The objects found in one image, best first."""

    image: Path
    name: str  # tells the image from the other inputs
    found: PolygonDetections
    class_names: tuple[str, ...]
    georeference: Georeference | None
    raster: Raster | None = field(default=None, repr=False, compare=False)  # if it is no file
    regions: Regions | None = field(default=None, repr=False, compare=False)  # the zones
    headed: tuple[int, ...] = ()  # the classes that have a heading

    def __len__(self) -> int:
        return len(self.found.scores)

    def from_score(self, threshold: float) -> "Prediction":
        """Those that score at least `threshold`."""
        return replace(self, found=self.found.take(self.found.scores >= threshold))

    @property
    def corners(self) -> np.ndarray:
        """``[N, 4, 2]`` in pixels, clockwise, and from the front left if there is a heading."""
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
    def headings(self) -> np.ndarray:
        """``[N]`` in degrees east of true north, from 0 up to 360. NaN where a class has none."""
        east, north = fronts_of(metres_from_first(self.lon_lat)).T
        degrees = (np.degrees(np.arctan2(east, north)).round(2) % 360).round(2)
        return np.where(np.isin(self.found.classes, self.headed), degrees, np.nan)

    @property
    def ground_fields(self) -> tuple[str, ...]:
        """The names of what map outputs say of each object."""
        return ("length_m", "width_m", "bearing", "heading")[: 4 if self.headed else 3]

    @property
    def ground_values(self) -> np.ndarray:
        """A column for each of the `ground_fields`."""
        return np.column_stack([self.ground, self.headings]) if self.headed else self.ground

    @cached_property
    def zones(self) -> list[str]:
        """The name of the zone that holds each object's centre, or "" where none does."""
        if not self.regions:
            return [""] * len(self)
        names = [*self.regions.names, ""]
        return [names[index] for index in self.regions.locate(self.corners.mean(1), self._grid)]

    def open(self) -> Raster:
        """The image."""
        return self.raster or open_raster(self.image)

    def plot(self) -> Image.Image:
        """The image with its objects outlined, and the count of each class."""
        return draw_scene(self.open(), self.found, self.class_names, self.headed)

    def _repr_png_(self) -> bytes:
        self.plot().save(stream := io.BytesIO(), "PNG", compress_level=1)
        return stream.getvalue()

    def features(self) -> Iterator[dict[str, Any]]:
        """GeoJSON features, in longitude and latitude if the image is georeferenced, else in px."""
        placed = self.georeference is not None
        outlines = rings(self.lon_lat if placed else self.corners).round(9)
        crossing = (abs(outlines[..., 0]) > 180).any(1) & placed
        grounds = self.ground_values if placed else np.empty((len(self), 0))
        columns: list[Any] = [outlines, crossing, self.scores.round(6), grounds]
        rows = zip(self.classes, self.zones, *(column.tolist() for column in columns), strict=True)
        for name, zone, ring, crosses, score, ground in rows:
            shape = _cut(ring) if crosses else {"type": "Polygon", "coordinates": [ring]}
            properties = {"class": name, "score": score, "image": self.name}
            known = (None if math.isnan(value) else value for value in ground)
            properties |= zip(self.ground_fields, known, strict=False)
            properties |= {"zone": zone} if self.regions else {}
            yield {"type": "Feature", "properties": properties, "geometry": shape}

    @property
    def __geo_interface__(self) -> dict[str, Any]:
        return {"type": "FeatureCollection", "features": list(self.features())}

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


def _cut(ring: list[list[float]]) -> dict[str, Any]:
    """A ring that crosses the antimeridian, as its two parts."""
    shapely = require("shapely")
    shifted = (shapely.Polygon(np.add(ring, (turn, 0))) for turn in (-360, 0, 360))
    parts = [part & shapely.box(-180, -90, 180, 90) for part in shifted]
    outlines = [shapely.geometry.polygon.orient(part).exterior for part in parts if part.area]
    return {"type": "MultiPolygon", "coordinates": [[list(line.coords)] for line in outlines]}
