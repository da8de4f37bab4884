"""Keeping images decoded, so that a training window costs only its own pixels."""

import hashlib
import logging
import os
import shutil
import tempfile
import weakref
from pathlib import Path

import numpy as np
from torch.utils.data import get_worker_info

from ...files import replacing
from ...tiling import Pixels
from ...tiling.resampling import averaged
from .bands import Bands, View
from .opening import open_raster
from .raster import unreadable
from .windowed import WindowedRaster

logger = logging.getLogger(__name__)

_MEMORY = 512 << 20  # bytes of decoded images that the loader processes keep between them
_SPARE_DISK = 4 << 30  # bytes that the cache leaves free, for checkpoints above all
_LARGEST_DECODED = 1 << 26  # values; a larger raster is read by window
_OPEN_FILES = 64


class DecodedImages:
    """Decodes each image once, into the `bands` of a model.

    The first few stay in memory. The rest go to a folder that all loader processes share, and are
    mapped from there. Without a `folder`, a temporary one lasts as long as this object.
    """

    def __init__(self, folder: Path | None = None, bands: Bands | None = None) -> None:
        self.folder = folder or Path(tempfile.mkdtemp(prefix="d2_orient_"))
        if folder is None:
            weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        self.bands = bands or Bands()
        self._kept: dict[tuple[Path, int], np.ndarray] = {}
        self._kept_bytes = 0
        self._disk_was_short = False
        self._open: dict[tuple[int, Path], View] = {}  # processes cannot share an open file

    def __getitem__(self, path: Path) -> Pixels:
        if (view := self._open.get((os.getpid(), path))) is not None:
            return view
        if (pixels := self._recalled(path, 0)) is not None:
            return pixels
        view = self.bands.view(open_raster(path))
        by_window = self._disk_was_short or np.prod(view.shape) > _LARGEST_DECODED
        if by_window and isinstance(view.raster, WindowedRaster):
            if len(self._open) == _OPEN_FILES:
                del self._open[next(iter(self._open))]
            self._open[os.getpid(), path] = view
            return view
        return self._remembered(path, 0, view[:, :])

    def halved(self, path: Path, times: int) -> tuple[Pixels, int]:
        """An image at this level of its pyramid, or whole if that is too large to keep.

        The second result says which level it is.
        """
        if not times:
            return self[path], 0
        if (pixels := self._recalled(path, times)) is not None:
            return pixels, times
        finer, level = self.halved(path, times - 1)
        step = 2 ** (times - level)
        if isinstance(finer, View) and np.prod(finer.shape) > _LARGEST_DECODED * step**2:
            return finer, level
        pixels = averaged(finer, np.zeros(2, int), np.array(finer.shape[1::-1]), step)
        return self._remembered(path, times, pixels), times

    def _recalled(self, path: Path, level: int) -> np.ndarray | None:
        if (path, level) in self._kept:
            return self._kept[path, level]
        try:
            return np.load(self._stored_at(path, level), mmap_mode="r")
        except (FileNotFoundError, EOFError, ValueError):  # not there yet, or cut by a power loss
            return None

    def _remembered(self, path: Path, level: int, pixels: np.ndarray) -> np.ndarray:
        worker = get_worker_info()
        if self._kept_bytes + pixels.nbytes <= _MEMORY // (worker.num_workers if worker else 1):
            self._kept[path, level] = pixels
            self._kept_bytes += pixels.nbytes
            return pixels
        self.folder.mkdir(parents=True, exist_ok=True)
        if shutil.disk_usage(self.folder).free > _SPARE_DISK + pixels.nbytes:
            with replacing(self._stored_at(path, level)) as stream:
                np.save(stream, pixels)
        elif not self._disk_was_short:
            self._disk_was_short = True
            logger.warning(
                "%s has no room for more decoded images, so each further window decodes a whole "
                "image, which is slow. Choose an OUTPUT_DIR with 4 bytes free for each pixel of "
                "the training images, or save them as tiled GeoTIFFs",
                self.folder,
            )
        return pixels

    def _stored_at(self, path: Path, level: int) -> Path:
        try:
            status = path.stat()
        except OSError as error:
            raise unreadable(path, error) from error
        file = (
            (status.st_dev, status.st_ino) if status.st_nlink > 1 else path.resolve()
        )  # links share
        key = hashlib.sha1(ascii((file, status.st_size, status.st_mtime_ns, self.bands)).encode())
        return self.folder / f"{key.hexdigest()}_{level}.npy"
