"""CSV: an object a row, with its corners in pixels and, if it has one, its place on the ground."""

import csv
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..files import writing
from .prediction import Prediction

_CORNERS = [f"{axis}{number}" for number in range(1, 5) for axis in "xy"]


def _as_text(text: str) -> str:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{text}" if text.lstrip()[:1] in tuple("=+-@") else text


@contextmanager
def _writer(path: Path) -> Iterator[Any]:
    with (
        writing(path) as file,
        file.open("w", newline="", encoding="utf-8", errors="surrogateescape") as stream,
    ):
        yield csv.writer(stream)


def zone_counts(predictions: Sequence[Prediction], zones: Sequence[str]) -> list[list[Any]]:
    """A heading, then a row for each zone and one for any objects in none, by class."""
    counts = Counter(pair for s in predictions for pair in zip(s.zones, s.classes, strict=True))
    found = {name for _, name in counts}
    classes = [name for name in predictions[0].class_names if name in found]
    rows: list[list[Any]] = [["zone", *classes, "all"]]
    for zone in dict.fromkeys([*zones, *(zone for zone, _ in counts)]):
        own = [counts[zone, name] for name in classes]
        rows.append([zone or "(no zone)", *own, sum(own)])
    return rows


def write_counts(path: Path, rows: list[list[Any]]) -> None:
    """Write the `zone_counts`."""
    with _writer(path) as table:
        table.writerows([_as_text(c) if isinstance(c, str) else c for c in row] for row in rows)


def write(path: Path, predictions: Sequence[Prediction]) -> None:
    """The columns of the place are there if any scene is georeferenced."""
    placed = any(scene.georeference for scene in predictions)
    place = ["longitude", "latitude", *predictions[0].ground_fields] if placed else []
    zoned = any(scene.regions for scene in predictions)
    with _writer(path) as table:
        table.writerow(["image", "class", "score", *_CORNERS, *place, *["zone"] * zoned])
        for scene in predictions:
            columns = [scene.scores.round(6), scene.corners.reshape(-1, 8).round(2)]
            if scene.georeference:
                columns += [((scene.lon_lat.mean(1) + 180) % 360 - 180).round(8)]
                columns += [scene.ground_values]
            blanks = [] if scene.georeference else [""] * len(place)
            values = np.column_stack(columns)
            cells = np.where(np.isnan(values), "", values.astype(object)).tolist()
            rows = zip(scene.classes, scene.zones, cells, strict=True)
            table.writerows(
                [_as_text(scene.name), _as_text(c), *row, *blanks, *[_as_text(zone)] * zoned]
                for c, zone, row in rows
            )
