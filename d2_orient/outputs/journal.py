"""The finished scenes of an output, kept beside it so that a rerun can skip them."""

import hashlib
import zipfile
from pathlib import Path

import numpy as np

from ..data.rasters import Raster
from ..evaluation.scoring import Found
from ..files import replacing


class Journal:
    """One file a scene, named by all that its detections depend on."""

    def __init__(self, output: Path, model: Path, settings: str) -> None:
        self.folder = output.with_name(f".{output.name}.done")
        with model.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha1")
        digest.update(settings.encode())
        self._model = digest.hexdigest()[:16]

    def _path(self, raster: Raster) -> Path:
        statuses = [(file, file.stat()) for file in raster.files if file.exists()]
        state = [(file.resolve(), s.st_size, s.st_mtime_ns) for file, s in statuses]
        return self.folder / f"{self._model}-{hashlib.sha1(ascii(state).encode()).hexdigest()}.npz"

    def get(self, raster: Raster) -> Found | None:
        """What this model found in this very file, if it has been through it."""
        try:
            with np.load(self._path(raster)) as stored:
                return Found(**stored)
        except (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile):
            return None

    def put(self, raster: Raster, found: Found) -> None:
        """Keep a scene's detections."""
        with replacing(self._path(raster)) as stream:
            np.savez(stream, **found._asdict())

    def forget_other_models(self) -> None:
        """Delete what other weights or settings left."""
        for path in self.folder.glob("*.npz"):
            if not path.name.startswith(self._model):
                path.unlink(missing_ok=True)
