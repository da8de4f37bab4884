"""From any format's listing to checked scenes with one class list."""

import difflib
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ...errors import DataError
from ..rasters import image_size
from ..records import Dataset, Problem, Scene
from .listing import Entry, Listing

_ORDERS = np.array([[0, 1, 2, 3], [0, 1, 3, 2], [0, 2, 1, 3]])  # the three ways round four corners


def assemble(format_name: str, listing: Listing, classes: Sequence[str] = ()) -> Dataset:
    """Index the classes, repair what can be repaired and note what is wrong."""
    entries = {entry.image: entry for split in listing.splits.values() for entry in split}
    classes = tuple(classes) or listing.classes or _classes_found(list(entries.values()))
    index = {name.casefold(): position for position, name in enumerate(classes)}
    problems = list(listing.problems)
    scenes = {image: _scene(entry, index, problems) for image, entry in entries.items()}
    splits = {name: [scenes[e.image] for e in split] for name, split in listing.splits.items()}
    return Dataset(format_name, classes, splits, problems)


def _classes_found(entries: list[Entry]) -> tuple[str, ...]:
    """The names in use, sorted. Of names that differ only in case, the commonest stands for all."""
    spellings: dict[str, str] = {}
    for name, _ in Counter(label.name for entry in entries for label in entry.labels).most_common():
        spellings.setdefault(name.casefold(), name)
    return tuple(spellings[key] for key in sorted(spellings))


def _scene(entry: Entry, index: dict[str, int], problems: list[Problem]) -> Scene:
    for label in entry.labels:
        if (key := label.name.casefold()) not in index:
            close = difflib.get_close_matches(key, index, 1)
            hint = f"did you mean {close[0]!r}?" if close else f"the classes are {list(index)}"
            raise DataError(f"{entry.source}:{label.line}: unknown class {label.name!r}; {hint}")
    height, width = image_size(entry.image)
    quads = np.array([label.corners for label in entry.labels], np.float64).reshape(-1, 4, 2)
    quads, crossed, area = _untangled(quads)
    outside = ((quads.max(1) <= 0) | (quads.min(1) >= (width, height))).any(1)
    for kind, flags in (
        ("self-crossing corners, reordered", crossed),
        ("object without an area, not trained on", area < 1e-6),
        ("object outside its image", outside),
    ):
        source = entry.source or entry.image
        problems += [Problem(kind, source, entry.labels[i].line) for i in flags.nonzero()[0]]
    classes = np.array([index[label.name.casefold()] for label in entry.labels], np.int64)
    difficult = np.array([label.difficult for label in entry.labels], np.int64)
    labelled = entry.source is not None
    return Scene(entry.name, entry.image, height, width, quads, classes, difficult, labelled)


def _untangled(quads: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Quadrilaterals with bow-ties undone, which of them were bow-ties, and their areas."""

    def cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]

    edges = quads[:, [1, 2, 3, 0]] - quads
    turns = cross(edges, edges[:, [1, 2, 3, 0]])
    crossed = ((turns > 0).sum(1) == 2) & ((turns < 0).sum(1) == 2)
    ways = quads[:, _ORDERS]
    areas = abs(cross(ways[:, :, 2] - ways[:, :, 0], ways[:, :, 3] - ways[:, :, 1])) / 2
    chosen = np.arange(len(quads)), np.where(crossed, areas.argmax(1), 0)
    return ways[chosen], crossed, areas[chosen]
