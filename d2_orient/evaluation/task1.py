"""DOTA's Task 1 files: one a class, with lines of ``image score x1 y1 ... x4 y4``."""

import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np

from ..data.formats.folders import Folder
from ..data.formats.parsing import LARGEST, is_number, numbers, read_text
from ..errors import DataError
from ..files import safe_name, writing, writing_folder
from .scoring import NOTHING, PolygonDetections

_LINE = "%s %.9g" + " %.2f" * 8 + "\n"
_PREFIX = "Task1_"


class Task1File(NamedTuple):
    """The detections of one class."""

    path: Path
    class_name: str
    images: list[str]
    scores: np.ndarray
    quads: np.ndarray
    lines: list[int]


def read_all(path: Path) -> list[Task1File]:
    """One file, or those in a folder."""
    if not path.exists():
        raise DataError(f"{path}: no such file or folder")
    files = Folder(path.resolve()).files(".txt") if path.is_dir() else [path]
    files = [file for file in files if file.stem.lower().startswith(_PREFIX.lower())]
    if not files:
        raise DataError(f"{path} holds no {_PREFIX}<class>.txt file; unpack it if it is a zip")
    top = min(len(file.parts) for file in files)
    if len(folders := sorted({str(f.parent) for f in files if len(f.parts) == top})) > 1:
        raise DataError(f"there are Task 1 files in {' and '.join(folders)}: name one of them")
    return [_read(file) for file in files if len(file.parts) == top]


def _read(path: Path) -> Task1File:
    every = read_text(path).split("\n")
    lines = [n for n, line in enumerate(every, 1) if line.strip()[:1] not in ("", "#")]
    if lines and not any(map(is_number, re.split(r"[\s,;]+", every[lines[0] - 1]))):
        del lines[0]  # a row of titles
    rows, values = [every[n - 1] for n in lines], np.zeros((0, 9))
    try:
        if rows:
            values = np.loadtxt(rows, usecols=range(-9, 0), ndmin=2, comments=None)
        images = [row.rsplit(None, 9)[-10].strip() for row in rows]
        if not (abs(values) < LARGEST).all():
            raise ValueError("a value is out of range")
    except (ValueError, IndexError) as error:
        for line, row in zip(lines, rows, strict=True):  # slower, but it knows the line
            if len(fields := row.split()) < 10:
                raise DataError(
                    f"{path}:{line}: expected 'image score x1 y1 x2 y2 x3 y3 x4 y4', "
                    f"found {row.strip()[:100]!r}"
                ) from None
            numbers(fields[-9:], path, line)
        raise DataError(f"{path}: {error}") from error
    name = unquote(path.stem[len(_PREFIX) :])
    return Task1File(path, name, images, values[:, 0], values[:, 1:].reshape(-1, 4, 2), lines)


def check_names(names: Iterable[tuple[str, Path]]) -> None:
    """Refuse the (name, path) of an image that a Task 1 line could not tell apart."""
    seen: dict[str, Path] = {}
    for name, path in names:
        if len(name.split()) != 1 or name != name.strip() or name[0] == "#":
            raise DataError(
                f"Task 1 files cannot hold the name of {path}: "
                "rename it without spaces or a leading #"
            )
        if (first := seen.setdefault(name.casefold(), path)) != path:
            raise DataError(f"{first} and {path} would share a name in Task 1 files")


def file_name(class_name: str) -> str:
    """The name of a class's file."""
    return f"{_PREFIX}{safe_name(class_name)}.txt"


def _contents(
    found: Mapping[str, PolygonDetections], classes: Sequence[str]
) -> Iterator[tuple[str, bytes]]:
    for label, name in enumerate(classes):
        lines = []
        for image, detections in found.items():
            quads, scores, _ = detections.take(detections.classes == label)
            rows = np.column_stack([scores, quads.reshape(-1, 8)]).tolist()
            lines += [_LINE % (image, *row) for row in rows]
        yield file_name(name), "".join(lines).encode(errors="surrogateescape")


def files_in(folder: Path) -> list[Path]:
    """The files that would be read together with those that we write into `folder`."""
    return sorted(folder.glob("[Tt][Aa][Ss][Kk]1_*.[Tt][Xx][Tt]"))


def write_folder(
    folder: Path, found: Mapping[str, PolygonDetections], classes: Sequence[str]
) -> None:
    """A file for every class and for no other, for detections keyed by image name."""
    with writing_folder(folder, files_in(folder.resolve())) as new:
        for name, contents in _contents(found, classes):
            (new / name).write_bytes(contents)


def write_zip(path: Path, found: Mapping[str, PolygonDetections], classes: Sequence[str]) -> None:
    """The same files at the root of a zip, as DOTA's server takes them."""
    with writing(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, contents in _contents(found, classes):
            archive.writestr(name, contents)


def by_image(files: Sequence[Task1File], labels: Sequence[int]) -> dict[str, PolygonDetections]:
    """The detections of each image name, in the files' order. `labels` are the files' classes."""
    numbering: dict[str, int] = {}
    owners = [numbering.setdefault(name, len(numbering)) for f in files for name in f.images]
    parts = [
        PolygonDetections(file.quads, file.scores, np.full(len(file.scores), label))
        for file, label in zip(files, labels, strict=True)
    ]
    whole = PolygonDetections(*map(np.concatenate, zip(NOTHING, *parts, strict=True)))
    groups = np.split(np.argsort(owners, kind="stable"), np.bincount(owners).cumsum()[:-1])
    return {name: whole.take(groups[number]) for name, number in numbering.items()}
