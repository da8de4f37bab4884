"""The ``demo`` command: generate scenes, train on some, score the others, and map one."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ..data.formats.folders import walk
from ..data.generated import generate_mosaic, write_dataset, write_geotiff
from ..engine.run_folder import RunFolder
from ..engine.scoring import Results
from ..errors import OrientError
from ..files import Record, prepare_folder
from ..system.extras import require
from ..system.logs import logging_to
from .predict import predict
from .train import train

MINUTES = 3.0
SCENES = {"train": 120, "val": 30}
RESULTS = {
    "Picture": "detections.png",
    "Report": "report.html",
    "Map": "map/objects.geojson",
    "Model": "model_final.pth",
}

_MARKER = ".d2_orient_demo"
_OWN_FOLDERS = ("train", "val", "inference", "map")
_OWN_FILES = (
    *("model_*.pth", "last_checkpoint", "config.yaml", "detections.png", "report.html"),
    *("metrics.json", "log.txt", "events.out.tfevents.*"),
)


def demo(output: Path, minutes: float = MINUTES, started: float | None = None) -> Results:
    """Run the demo in `output`: a new or empty folder, or an earlier demo's."""
    require("rasterio")  # now, not after the training
    with _replacing_demo(output.resolve()):
        return _run(output, minutes, started)


def _run(output: Path, minutes: float, started: float | None) -> Results:
    write_dataset(output, SCENES)
    opts = ["OUTPUT_DIR", output, "ORIENT.BACKBONE.PRETRAINED", False, "SEED", 0]
    results = train("surround_nano", opts, data=output, minutes=minutes, started=started)
    (name,) = results
    for file in RESULTS["Picture"], RESULTS["Report"]:
        shutil.copyfile(output / "inference" / name / file, output / file)
    scene = output / "map/scene.tif"
    write_geotiff(scene, generate_mosaic(np.random.default_rng(99), 4)[0])
    with logging_to():
        predict(output / RESULTS["Model"], scene, output / RESULTS["Map"])
    return results


def _files(output: Path) -> list[Path]:
    """All that lies where a demo writes."""
    folders = [output / name for name in _OWN_FOLDERS if (output / name).is_dir()]
    files = [file for pattern in _OWN_FILES for file in output.glob(pattern)]
    return files + [file for folder in folders for file in walk(folder)]


@contextmanager
def _replacing_demo(output: Path) -> Iterator[None]:
    """Delete an earlier demo if it is unchanged, and record what this one leaves."""
    if output.exists() and not (output / _MARKER).exists() and any(output.iterdir()):
        raise OrientError(f"{output} holds files that are not the demo's: choose another --output")
    record = Record(output, output / _MARKER)
    with RunFolder(output).in_use():
        record.path.touch()
        prepare_folder(output, _files(output), record)
        for name in _OWN_FOLDERS:
            shutil.rmtree(output / name, ignore_errors=True)
        for pattern in _OWN_FILES:
            for path in output.glob(pattern):
                path.unlink()
    try:
        yield
    finally:
        record.save({file: file for file in _files(output)})
