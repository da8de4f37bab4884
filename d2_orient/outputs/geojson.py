"""GeoJSON by RFC 7946: longitude and latitude, counter-clockwise, cut at the antimeridian."""

import json
from collections.abc import Sequence
from pathlib import Path

from ..files import BLANK_SEAL, writing
from .prediction import Prediction


def write(path: Path, predictions: Sequence[Prediction]) -> None:
    """One feature a line."""
    start = f'{{"type": "FeatureCollection", "generator": "{BLANK_SEAL}", "features": ['
    with writing(path) as file, file.open("wb") as stream:
        stream.write(start.encode())
        separator = "\n"
        for feature in (feature for scene in predictions for feature in scene.features()):
            stream.write(f"{separator}{json.dumps(feature)}".encode())
            separator = ",\n"
        stream.write(b"\n]}\n")
