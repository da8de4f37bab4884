"""GeoJSON by RFC 7946: longitude and latitude, counter-clockwise, cut at the antimeridian."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..extras import require
from ..files import BLANK_SEAL, writing
from .prediction import GROUND_FIELDS, Prediction, rings


def write(path: Path, predictions: Sequence[Prediction]) -> None:
    """One feature a line."""
    start = f'{{"type": "FeatureCollection", "generator": "{BLANK_SEAL}", "features": ['
    with writing(path) as file, file.open("wb") as stream:
        stream.write(start.encode())
        separator = "\n"
        for scene in predictions:
            outlines = rings(scene.lon_lat).round(9)
            crossing = (abs(outlines[..., 0]) > 180).any(1)
            columns = outlines, crossing, scene.scores.round(6), scene.ground
            rows = zip(scene.classes, *(column.tolist() for column in columns), strict=True)
            for name, ring, crosses, score, ground in rows:
                shape = _cut(ring) if crosses else {"type": "Polygon", "coordinates": [ring]}
                properties = {"class": name, "score": score, "image": scene.name}
                properties |= zip(GROUND_FIELDS, ground, strict=True)
                feature = {"type": "Feature", "properties": properties, "geometry": shape}
                stream.write(f"{separator}{json.dumps(feature)}".encode())
                separator = ",\n"
        stream.write(b"\n]}\n")


def _cut(ring: list[list[float]]) -> dict[str, Any]:
    shapely = require("shapely")
    shifted = (shapely.Polygon(np.add(ring, (turn, 0))) for turn in (-360, 0, 360))
    parts = [part & shapely.box(-180, -90, 180, 90) for part in shifted]
    outlines = [shapely.geometry.polygon.orient(part).exterior for part in parts if part.area]
    return {"type": "MultiPolygon", "coordinates": [[list(line.coords)] for line in outlines]}
