"""The rule for every output: replace only what is unchanged since we wrote it, unless told to."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from ..errors import OrientError
from .ownership import Record, database_logs
from .seals import fill_seal, has_seal
from .staging import remove_leftovers, stage_in

_overwrite = ContextVar("overwrite", default=False)


class OutputError(OrientError, OSError):
    """An output may not be replaced, or could not be written."""


@contextmanager
def overwriting(allowed: bool = True) -> Iterator[None]:
    """If `allowed`, outputs replace whatever is in their place within the block."""
    token = _overwrite.set(allowed or _overwrite.get())
    try:
        yield
    finally:
        _overwrite.reset(token)


def may_overwrite() -> bool:
    """Whether the user has asked for `overwriting`."""
    return _overwrite.get()


def may_replace(file: Path, record: Record | None = None) -> bool:
    """The rule. `record` is that of the folder, if the file is part of one output with others."""
    if may_overwrite() or not file.exists():
        return True
    record = record or Record(file := file.resolve())
    if not (file.stat().st_size or record.output != file or record.files()):
        return True  # it only reserves the name, as mktemp's files do
    return record.is_unchanged(file)


def _check(file: Path, record: Record) -> None:
    if logs := database_logs(file):
        raise OutputError(
            f"{file} is open in another program, as {logs[0].name} shows: close it there, or "
            "choose another output. After a crash, open it and close it again"
        )
    if file.exists() and not file.is_file():
        raise OutputError(f"{file} is a folder or a device, not a file: choose another output")
    if not may_replace(file, record):
        ours = has_seal(file) or file in record.files()
        state = "has changed since d2_orient wrote it" if ours else "is not known as d2_orient's"
        raise OutputError(
            f"{file} exists and {state}: choose another output, or replace it with --overwrite"
        )


def _make_way(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not nearest.is_dir():
        raise OutputError(f"{nearest} is a file, so it cannot hold an output")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise OutputError(f"{nearest} is read-only: choose another output")
    remove_leftovers(folder)


def prepare(*files: Path | None) -> None:
    """Before the long work: refuse what `writing` would, and clear up after dead processes."""
    resolved = [file.resolve() for file in files if file]
    for file in resolved:
        _check(file, Record(file))
    for folder in {file.parent for file in resolved}:
        _make_way(folder)


def prepare_folder(folder: Path, files: Iterable[Path], record: Record | None = None) -> None:
    """As `prepare`, for one output of many `files` in a resolved `folder`."""
    record = record or Record(folder)
    for place in record.path.parent, folder:
        _make_way(place)
    for file in files:
        _check(file, record)


@contextmanager
def explaining_failure(path: Path) -> Iterator[None]:
    """Name `path` in the system's errors, which name no file when a disk is full."""
    try:
        yield
    except OutputError:
        raise
    except OSError as error:
        raise OutputError(f"{path} could not be written: {error}") from error


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Where to make a file that takes the place of `path` if the block succeeds."""
    path = path.resolve()
    with explaining_failure(path), stage_in(path.parent) as stage:
        yield (made := stage / path.name)
        sealed, record = fill_seal(made), Record(path)
        _check(path, record)  # it may have changed during the work
        if not sealed:
            record.save({path: made}, [] if may_overwrite() else record.files())
        made.replace(path)


@contextmanager
def writing_folder(folder: Path, outdated: Iterable[Path] = ()) -> Iterator[Path]:
    """Where to make the files of one output, which move into `folder` if the block succeeds.

    What we wrote there before is deleted, as are the `outdated` files. All others stay.
    """
    folder = folder.resolve()
    home = folder if folder.is_dir() else folder.parent
    with explaining_failure(folder), stage_in(home) as stage:
        (root := stage / "files").mkdir()
        yield root
        made: dict[Path, Path] = {}
        for parent, _, names in os.walk(root):
            place = folder / Path(parent).relative_to(root)
            made |= {place / name: Path(parent, name) for name in names}
        record = Record(folder)
        earlier = record.files()
        stale = {*earlier, *outdated} - made.keys()
        for file in (*made, *stale) if folder.exists() else ():
            _check(file, record)
        record.save(made, [] if may_overwrite() else earlier)
        if not folder.exists():
            root.replace(folder)
            return
        for place, file in made.items():
            place.parent.mkdir(parents=True, exist_ok=True)
            file.replace(place)
        for file in stale:
            file.unlink(missing_ok=True)
        for emptied in {file.parent for file in stale}:
            with suppress(OSError):  # it is not empty; `folder` itself still holds the stage
                os.removedirs(emptied)


def write_output(path: Path, contents: bytes) -> None:
    """Write a whole file."""
    with writing(path) as file:
        file.write_bytes(contents)


def write_json(path: Path, contents: Any) -> None:
    """Write indented JSON."""
    write_output(path, json.dumps(contents, indent=2).encode() + b"\n")
