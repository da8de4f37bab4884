"""The finished scenes of an output, kept beside it so that a rerun can skip them."""

import hashlib
import json
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

import numpy as np

from ..data.rasters import Raster
from ..data.rasters.companions import source_files
from ..evaluation.scoring import PolygonDetections
from ..files import explaining_failure, hidden_beside, remove_leftovers, replacing


class Journal:
    """One entry a scene, named by all that its detections depend on."""

    def __init__(self, output: Path, model: Path, settings: str) -> None:
        self.output = output
        self.folder = hidden_beside(output, "done")
        self._scenes = self.folder / "scenes.json"
        with model.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha1")
        versions = [package.version for package in metadata.distributions(name="d2_orient")]
        digest.update(f"{settings}{versions[:1]}".encode())
        self._model = digest.hexdigest()[:16]

    def entry(self, raster: Raster) -> Path | None:
        """The entry for a raster's files as they are now, so ask before its pixels are read.

        There is none if a change could go unnoticed, as in a VRT of remote files.
        """
        if (files := source_files(raster)) is None:
            return None
        # Copying and unpacking can restore the time of modification, but not that of change.
        statuses = [(file.resolve(), file.stat()) for file in files]
        state = [(file, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for file, s in statuses]
        return self.folder / f"{self._model}-{hashlib.sha1(ascii(state).encode()).hexdigest()}.npz"

    def get(self, entry: Path) -> PolygonDetections | None:
        """What this model found in these very files, if it has been through them."""
        try:
            with np.load(entry) as stored:
                return PolygonDetections(**stored)
        except (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile):
            return None

    def put(self, entry: Path, found: PolygonDetections) -> None:
        """Keep a scene's detections."""
        with explaining_failure(self.output), replacing(entry) as stream:
            np.savez(stream, **found._asdict())

    def covers_output(self, images: Iterable[Path]) -> bool:
        """Whether every scene that the output holds now is known to be among these."""
        try:
            return set(json.loads(self._scenes.read_bytes())) <= set(map(_identity, images))
        except (FileNotFoundError, ValueError):
            return False

    @contextmanager
    def replacing_output(self, images: Iterable[Path]) -> Iterator[None]:
        """Note the scenes that the block writes. Then delete what other models or runs left."""
        listed = json.dumps(list(map(_identity, images))).encode()
        with explaining_failure(self.output), replacing(self._scenes) as stream:
            stream.write(listed)
            stream.flush()  # a full disk shows before the output is replaced
            yield
        for path in self.folder.glob("*.npz"):
            if not path.name.startswith(self._model):
                path.unlink(missing_ok=True)
        remove_leftovers(self.folder)


def _identity(image: Path) -> str:
    return str(image.resolve())
