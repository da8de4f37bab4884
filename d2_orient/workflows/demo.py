"""The ``demo`` command: generate scenes, train on some, score and draw the others."""

import shutil
from pathlib import Path

from ..data.generated import write_dataset
from ..engine.run_folder import RunFolder
from ..engine.scoring import Results
from ..errors import OrientError
from .train import train

MINUTES = 3.0
SCENES = {"train": 120, "val": 30}

_MARKER = ".d2_orient_demo"
_OWN_FOLDERS = ("train", "val", "inference")
_OWN_FILES = ("model_*.pth", "last_checkpoint", "metrics.json", "log.txt", "events.out.tfevents.*")


def demo(output: Path, minutes: float = MINUTES, started: float | None = None) -> Results:
    """Run the demo in `output`: a new or empty folder, or an earlier demo's."""
    _clear(output)
    write_dataset(output, SCENES)
    opts = ["OUTPUT_DIR", output, "ORIENT.BACKBONE.PRETRAINED", False, "SEED", 0]
    results = train("surround_nano", opts, data=output, minutes=minutes, started=started)
    (name,) = results
    shutil.copyfile(output / "inference" / name / "detections.png", output / "detections.png")
    return results


def _clear(output: Path) -> None:
    if output.exists() and not (output / _MARKER).exists() and any(output.iterdir()):
        raise OrientError(f"{output} holds files that are not the demo's: choose another --output")
    folder = RunFolder(output)
    folder.lock()
    (output / _MARKER).touch()
    for name in _OWN_FOLDERS:
        shutil.rmtree(output / name, ignore_errors=True)
    for pattern in _OWN_FILES:
        for path in output.glob(pattern):
            path.unlink()
    folder.unlock()
