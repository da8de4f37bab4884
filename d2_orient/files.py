"""Writing files so that a reader never sees half of one, and naming them safely."""

import glob
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Where to make a file or folder that takes the place of `path` if the block succeeds."""
    stage = path.with_name(f".{path.name[:64]}.{os.getpid()}.partial")
    stage.mkdir(parents=True, exist_ok=True)
    try:
        yield stage / path.name
        (stage / path.name).replace(path)
    finally:
        shutil.rmtree(stage, ignore_errors=True)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """An open `staged` file."""
    with staged(path) as partial, partial.open("wb") as stream:
        yield stream


def remove_leftovers(folder: Path, name: str = "") -> None:
    """Delete what killed processes had `staged` in `folder`, for any name or for this one."""
    for stage in folder.glob(f".{glob.escape(name[:64]) or '*'}.[0-9]*.partial"):
        shutil.rmtree(stage, ignore_errors=True)


def write_json(path: Path, contents: Any) -> None:
    """Replace `path` with indented JSON."""
    with replacing(path) as stream:
        stream.write(json.dumps(contents, indent=2).encode() + b"\n")


def safe_name(text: str) -> str:
    """`text` as part of a file name. ``urllib.parse.unquote`` gives it back."""
    return re.sub(r'[\x00-\x1f%/\\:*?"<>|]', lambda found: f"%{ord(found[0]):02X}", text)
