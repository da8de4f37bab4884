"""Writing a checkpoint safely, and reading one without running code from it."""

import os
import zipfile
from pathlib import Path
from typing import Any

import torch
from detectron2.utils.file_io import PathManager
from torch import Tensor

from ..errors import WeightsError
from ..files import replacing
from .migrations import FORMAT_VERSION, Checkpoint, migrated
from .pickles import read_pickle


def write(path: Path, model: dict[str, Tensor], **entries: Any) -> None:
    """Store these tensors and entries. A crash leaves any older file whole."""
    tensors = {name: tensor.cpu().contiguous() for name, tensor in model.items()}
    try:
        with replacing(path) as stream:
            torch.save({"format_version": FORMAT_VERSION, "model": tensors, **entries}, stream)
            stream.flush()
            os.fsync(stream.fileno())
    except (OSError, RuntimeError) as error:
        cause = error.__context__ if isinstance(error, RuntimeError) else error
        raise WeightsError(
            f"{path} could not be written ({cause or error}). Earlier checkpoints are whole: "
            "make room, then go on with --resume"
        ) from error


def read(path: str | Path, *, lazily: bool = False) -> Checkpoint:
    """One of ours, of any format, or one of Detectron2's. `lazily` leaves its tensors unchecked."""
    file = _local_file(path)
    try:
        contents = read_pickle(file) if file.suffix == ".pkl" else _read_torch(file, lazily)
        contents = contents if "model" in contents else {"model": contents}
        tensors = [isinstance(tensor, Tensor) for tensor in contents["model"].values()]
        newer = contents.get("format_version", 0) > FORMAT_VERSION
        contents = contents if newer else migrated(contents)
    except Exception as error:  # a damaged pickle can raise almost anything
        raise WeightsError(f"{path} is damaged, or is not a checkpoint of plain tensors") from error
    if newer:
        raise WeightsError(f"{path} has format {contents['format_version']}: upgrade d2_orient")
    if not (tensors and all(tensors)):
        raise WeightsError(f"{path} is not a checkpoint: it holds no model's tensors")
    return contents


def peek(path: str | Path) -> Checkpoint | None:
    """A checkpoint, for its description alone. A ``.pkl`` file has none, and is not read."""
    return None if _local_file(path).suffix == ".pkl" else read(path, lazily=True)


def _local_file(path: str | Path) -> Path:
    file = Path(PathManager.get_local_path(str(path)))
    if not file.is_file():
        raise WeightsError(f"{path}: no such checkpoint")
    return file


def _read_torch(file: Path, lazily: bool) -> Any:
    zipped = zipfile.is_zipfile(file)  # PyTorch before 1.6 wrote another kind
    if zipped and not lazily:
        with zipfile.ZipFile(file) as archive:
            if archive.testzip():  # PyTorch itself ignores the checksums
                raise zipfile.BadZipFile
    return torch.load(file, map_location="cpu", weights_only=True, mmap=lazily and zipped)
