"""CSV: an object a row, with its corners in pixels and, if it has one, its place on the ground."""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..files import writing
from .prediction import GROUND_FIELDS, Prediction

_CORNERS = [f"{axis}{number}" for number in range(1, 5) for axis in "xy"]
_PLACE = ["longitude", "latitude", *GROUND_FIELDS]


def _as_text(text: str) -> str:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{text}" if text.lstrip()[:1] in tuple("=+-@") else text


def write(path: Path, predictions: Sequence[Prediction]) -> None:
    """The columns of the place are there if any scene is georeferenced."""
    place = _PLACE if any(scene.georeference for scene in predictions) else []
    with (
        writing(path) as file,
        file.open("w", newline="", encoding="utf-8", errors="surrogateescape") as stream,
    ):
        table = csv.writer(stream)
        table.writerow(["image", "class", "score", *_CORNERS, *place])
        for scene in predictions:
            columns = [scene.scores.round(6), scene.corners.reshape(-1, 8).round(2)]
            if scene.georeference:
                columns += [((scene.lon_lat.mean(1) + 180) % 360 - 180).round(8), scene.ground]
            blanks = [] if scene.georeference else [""] * len(place)
            rows = zip(scene.classes, np.column_stack(columns).tolist(), strict=True)
            table.writerows([_as_text(scene.name), _as_text(c), *row, *blanks] for c, row in rows)
