"""Detectron2's ``.pkl`` files of NumPy arrays, read without running code from them."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch

_ALLOWED = {
    "collections": {"OrderedDict"},
    "_codecs": {"encode"},
    "numpy": {"ndarray", "dtype"},
    "numpy._core.multiarray": {"_reconstruct", "scalar"},
    "numpy._core.numeric": {"_frombuffer"},
}


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")
        if name not in _ALLOWED.get(module, ()):
            raise pickle.UnpicklingError(f"{module}.{name} is no array")
        return super().find_class(module, name)


def read_pickle(path: Path) -> dict[str, Any]:
    """The tensors under ``model``. A file that names no ``__author__`` is Caffe2's."""
    with path.open("rb") as stream:
        contents = _ArraysOnly(stream, encoding="latin1").load()
    arrays = contents.get("model") or contents.get("blobs") or contents
    tensors = {
        name: torch.tensor(array)
        for name, array in arrays.items()
        if isinstance(array, np.ndarray) and not name.endswith("_momentum")
    }
    return {"model": tensors, "__author__": contents.get("__author__", "Caffe2")}
