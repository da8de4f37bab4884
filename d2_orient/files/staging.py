"""Hidden folders in which files are made, and clearing away those of dead processes."""

import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock

_STAGE = re.compile(r"\.d2_orient\.[0-9a-f]{16}\.partial")


@contextmanager
def _held(stage: Path) -> Iterator[None]:
    """Lock a stage, and delete it afterwards. The system frees the lock if the process dies.

    Unlike a process number, the lock also means something in another container.
    """
    lock = stage.with_suffix(".lock")
    with FileLock(lock, blocking=False):
        try:
            yield
        finally:
            shutil.rmtree(stage, ignore_errors=True)
            lock.unlink(missing_ok=True)


@contextmanager
def stage_in(folder: Path) -> Iterator[Path]:
    """A new hidden folder in `folder`, which lasts as long as the block."""
    folder.mkdir(parents=True, exist_ok=True)
    stage = folder / f".d2_orient.{secrets.token_hex(8)}.partial"
    with _held(stage):  # first, so that nobody ever finds it without its lock
        stage.mkdir()
        yield stage


def remove_leftovers(folder: Path) -> None:
    """Delete the stages that dead processes left in `folder`."""
    for stage in folder.glob(".d2_orient.*.partial"):
        if _STAGE.fullmatch(stage.name):
            with suppress(OSError), _held(stage):  # it is in use, or another user's
                pass


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """An open file that takes the place of `path` if the block succeeds, whatever is there."""
    with stage_in(path.parent) as stage:
        with (stage / path.name).open("wb") as stream:
            yield stream
        (stage / path.name).replace(path)
