"""How the cost of `check` grows with rasters under GIS labels, and with tiles that share a name."""

import argparse
import gc
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch

from d2_orient.data.formats import Options
from d2_orient.data.generated import write_geotiff
from d2_orient.workflows.check import check

_SMALL, _LARGE = 200, 2_000  # images
_SIDE, _IN_A_ROW, _OBJECTS = 64, 50, 10  # px of an image, images in a row, and objects on each
_QUADS = np.array([[4, 2], [24, 4], [24, 7], [4, 5]]) + np.outer(range(_OBJECTS), (2, 5))[:, None]


def _pixels(number: int) -> np.ndarray:
    return np.random.default_rng(number).integers(256, size=(_SIDE, _SIDE, 3), dtype=np.uint8)


def _split(number: int) -> str:
    return "train" if number % 5 else "val"


def write_rasters(root: Path, count: int, one_file: bool) -> None:
    """Adjoining rasters in two splits, with one GeoJSON file for all or one for each."""
    files: dict[Path, list[dict[str, object]]] = {}
    for number in range(count):
        origin = np.multiply(divmod(number, _IN_A_ROW), _SIDE) + np.array([500_000, 6_000_000])
        image = root / _split(number) / f"{number}.tif"
        write_geotiff(image, _pixels(number), (1, 0, origin[0], 0, -1, origin[1]), tiled=False)
        rings = (_QUADS[:, [0, 1, 2, 3, 0]] * (1, -1) + origin).tolist()
        shapes = ({"type": "Polygon", "coordinates": [ring]} for ring in rings)
        path = root / "labels.geojson" if one_file else image.with_suffix(".geojson")
        files.setdefault(path, []).extend(
            {"type": "Feature", "properties": {"class": "ship"}, "geometry": s} for s in shapes
        )
    crs = {"type": "name", "properties": {"name": "EPSG:32631"}}
    for path, features in files.items():
        path.write_text(json.dumps({"type": "FeatureCollection", "crs": crs, "features": features}))


def write_tiles(root: Path, count: int) -> None:
    """One COCO file for images that are all called ``tile.png``, each in a folder of its own."""
    images, annotations = [], []
    for number in range(count):
        name = f"{_split(number)}/{number}/tile.png"
        (root / name).parent.mkdir(parents=True)
        cv2.imwrite(str(root / name), _pixels(number))
        images.append({"id": number, "file_name": name, "width": _SIDE, "height": _SIDE})
        annotations += [
            {"image_id": number, "category_id": 1, "segmentation": [quad]}
            for quad in _QUADS.reshape(-1, 8).tolist()
        ]
    categories = [{"id": 1, "name": "ship"}]
    contents = {"images": images, "annotations": annotations, "categories": categories}
    (root / "labels.json").write_text(json.dumps(contents))


CASES: dict[str, Callable[[Path, int], None]] = {
    "rasters with one GIS file": partial(write_rasters, one_file=True),
    "rasters with a GIS file each": partial(write_rasters, one_file=False),
    "COCO tiles of one name": write_tiles,
}


def cpu_seconds(root: Path, count: int) -> float:
    """Those of one `check`, which must read every object and find nothing wrong."""
    start = time.process_time()
    summary = check(root, Options())
    seconds = time.process_time() - start
    assert (summary["objects"], summary["problems"]) == (count * _OBJECTS, [])
    return seconds


def main() -> None:
    """Print each case's CPU time at both sizes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    torch.set_num_threads(1)
    gc.freeze()  # as the command does
    for name, write in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            cases = [(Path(folder, str(count)), count) for count in (_SMALL, _LARGE)]
            for case in cases:
                write(*case)
            cpu_seconds(*cases[0])
            times = [[cpu_seconds(*case) for case in cases] for _ in range(rounds)]
        small, large = map(statistics.median, zip(*times, strict=True))
        print(
            f"{name}: {small:.2f} s for {_SMALL:,} and {large:.2f} s for {_LARGE:,}, "
            f"so {large / small:.1f} times as much"
        )


if __name__ == "__main__":
    main()
