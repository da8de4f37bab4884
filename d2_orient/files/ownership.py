"""Telling the files that we wrote, and that nobody has changed since, from all others."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

from .names import hidden_beside
from .seals import has_seal, seal_is_intact
from .staging import replacing


def _checksum(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


class Record:
    """The checksums of an output's files, for formats that have no place for a seal.

    By default it lies beside the output, even a folder: other tools read all that is in one.
    """

    def __init__(self, output: Path, path: Path | None = None) -> None:
        self.output = output
        self.path = path or hidden_beside(output, "written")

    @cached_property
    def _checksums(self) -> dict[Path, list[str]]:
        try:
            stored = json.loads(self.path.read_bytes())
            named = {self.output / name: list(values) for name, values in stored.items()}
        except (OSError, ValueError, AttributeError, TypeError):  # then it vouches for nothing
            return {}
        return {
            path: values
            for path, values in named.items()
            if path.is_relative_to(self.output) and ".." not in path.parts
        }

    def files(self) -> list[Path]:
        """The recorded files that are still there, changed or not."""
        return [path for path in self._checksums if path.is_file()]

    def is_unchanged(self, file: Path) -> bool:
        """Whether a file of the output is as we wrote it, by its seal or by this record."""
        known = self._checksums.get(file)
        return seal_is_intact(file) or (known is not None and _checksum(file) in known)

    def save(self, staged: Mapping[Path, Path], present: Iterable[Path] = ()) -> None:
        """Record the `staged` file for each place, and the `present` files as they are.

        It is saved before any file moves, so that it holds wherever the process may be killed.
        """
        checksums = {place: [_checksum(file)] for place, file in staged.items()}
        for file in present:
            checksums.setdefault(file, []).append(_checksum(file))
        depth = len(self.output.parts)
        named = {"/".join(path.parts[depth:]): values for path, values in checksums.items()}
        with replacing(self.path) as stream:
            stream.write(json.dumps(named).encode())


def database_logs(path: Path) -> list[Path]:
    """The files in which SQLite keeps the changes to an open GeoPackage."""
    endings = ("-wal", "-journal") if path.suffix.lower() == ".gpkg" else ()
    return [log for ending in endings if (log := Path(f"{path}{ending}")).exists()]


def is_own_output(path: Path) -> bool:
    """Whether a file is one of our pictures, or our predictions or scores as we wrote them.

    Such a file is neither an image to search nor truth. Corrected predictions are the user's, and
    so are the data sets that ``convert`` writes. Asking costs one small read or one look-up.
    """
    try:
        if path.suffix.lower() == ".png":
            return path.is_file() and has_seal(path)
        if not path.is_file() or any(log.stat().st_size for log in database_logs(path)):
            return False
        if path.suffix.lower() == ".shp" and not is_own_output(path.with_suffix(".dbf")):
            return False  # its classes were corrected
        return Record(path.parent if path.name.startswith("Task1_") else path).is_unchanged(path)
    except OSError:  # whoever reads the file will say why it cannot be read
        return False
