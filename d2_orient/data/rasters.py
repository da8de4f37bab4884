"""Reading images, and keeping them decoded so that a window costs only its own pixels."""

import hashlib
import shutil
import tempfile
import weakref
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image
from torch.utils.data import get_worker_info

from ..errors import DataError
from ..files import replacing

IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
MAX_PIXELS = 1 << 30  # OpenCV's own limit

_MEMORY = 512 << 20  # bytes of decoded images that the loader processes keep between them
_SPARE_DISK = 4 << 30  # bytes that the cache leaves free, for checkpoints above all


def image_size(path: Path) -> tuple[int, int]:
    """(height, width) as `read_image` will return it, from the header alone."""
    # Pillow's limit is below the size of real scenes. Nothing is decoded here, and ours follows.
    limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        with Image.open(path) as image:
            width, height = image.size
            if "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation, 1) > 4:
                width, height = height, width
    except OSError as error:
        raise DataError(f"{path} cannot be read as an image: {error}") from error
    finally:
        Image.MAX_IMAGE_PIXELS = limit
    if height * width > MAX_PIXELS:
        raise DataError(f"{path} is {width} x {height} px; the limit is {MAX_PIXELS:,} pixels")
    return height, width


def read_image(path: Path) -> np.ndarray:
    """An 8-bit image as ``[H, W, 3]`` RGB, turned upright as its EXIF orientation says."""
    try:
        pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    except (OSError, cv2.error) as error:
        raise DataError(f"{path} cannot be read as an image: {error}") from error
    if pixels is None:
        raise DataError(f"{path} cannot be read as an image: it is damaged or cut short")
    if pixels.dtype != np.uint8:
        raise DataError(f"{path} holds {pixels.dtype} values; only 8-bit images are supported")
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, dst=pixels)


class DecodedImages:
    """Decodes each image once.

    The first few stay in memory. The rest go to a folder that all loader processes share, and are
    mapped from there. Without a `folder`, a temporary one lasts as long as this object.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or Path(tempfile.mkdtemp(prefix="d2_orient_"))
        if folder is None:
            weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        self._kept: dict[Path, np.ndarray] = {}
        self._kept_bytes = 0

    def __getitem__(self, path: Path) -> np.ndarray:
        if path in self._kept:
            return self._kept[path]
        stored = self._stored_at(path)
        try:
            return np.load(stored, mmap_mode="r")
        except (FileNotFoundError, EOFError, ValueError):  # not there yet, or cut by a power loss
            pixels = read_image(path)
        worker = get_worker_info()
        if self._kept_bytes + pixels.nbytes <= _MEMORY // (worker.num_workers if worker else 1):
            self._kept[path] = pixels
            self._kept_bytes += pixels.nbytes
            return pixels
        self.folder.mkdir(parents=True, exist_ok=True)
        if shutil.disk_usage(self.folder).free > _SPARE_DISK + pixels.nbytes:
            with replacing(stored) as stream:
                np.save(stream, pixels)
        return pixels

    def _stored_at(self, path: Path) -> Path:
        try:
            status = path.stat()
        except OSError as error:
            raise DataError(f"{path} cannot be read as an image: {error}") from error
        key = hashlib.sha1(ascii((path, status.st_size, status.st_mtime_ns)).encode())
        return self.folder / f"{key.hexdigest()}.npy"
