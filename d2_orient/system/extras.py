"""Libraries that come with an extra, and are imported on use."""

import importlib
import os
import sys
from types import ModuleType

from ..errors import OrientError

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
    # Both runtimes would report their use to their makers, OpenVINO as soon as it is imported.
    if module == "openvino":
        sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    if module.startswith("onnx"):
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        library = module.partition(".")[0]
        extra = _EXTRA_OF[library]
        raise OrientError(
            f"this needs {library}, from the {extra} extra: "
            f'run `pip install ".[{extra}]"` in a checkout of d2_orient'
        ) from error
