"""Libraries that come with an extra, and are imported on use."""

import importlib
from types import ModuleType

from .errors import OrientError

_EXTRA_OF = {
    "rasterio": "geo",
    "pyogrio": "geo",
    "shapely": "geo",
    "onnx": "export",
    "onnxscript": "export",
    "onnxruntime": "export",
    "openvino": "export",
}


def require(module: str) -> ModuleType:
    """Import `module`, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        library = module.partition(".")[0]
        extra = _EXTRA_OF[library]
        raise OrientError(
            f"this needs {library}, from the {extra} extra: "
            f'run `pip install ".[{extra}]"` in a checkout of d2_orient'
        ) from error
