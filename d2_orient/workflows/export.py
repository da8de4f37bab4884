"""The ``export`` command: a checkpoint as one ONNX file."""

import logging
from pathlib import Path

from .. import checkpoint
from ..deploy import load_model
from ..deploy.tracing import write_onnx
from ..errors import OrientError
from ..files import staged

logger = logging.getLogger(__name__)


def export(model: Path, output: Path) -> None:
    """Write `output`, if it agrees with PyTorch on an image that it was not traced on."""
    if output.suffix.lower() != ".onnx" or model.suffix.lower() == ".onnx":
        raise OrientError("export takes a checkpoint, and an --output that ends in .onnx")
    stored = checkpoint.read(model, lazily=True)
    plain = {key: value for key, value in stored.items() if key not in ("model", "trainer")}
    detector = load_model(model, ["MODEL.DEVICE", "cpu"]).detector
    with staged(output) as partial:
        error = write_onnx(partial, detector, plain)
    logger.info("Wrote %s. On a second image it is within %.1e of PyTorch.", output, error)
