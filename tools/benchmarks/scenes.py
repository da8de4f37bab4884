"""Time and memory of ``predict`` on large generated GeoTIFFs, and of merging a million boxes."""

import argparse
import itertools
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import rasterio
import torch
from timing import milliseconds, run_command

import d2_orient
from d2_orient.data.generated import generate_mosaic, write_geotiff
from d2_orient.modeling.runners import TorchRunner
from d2_orient.tiling import Detections, cover
from d2_orient.tiling.merging import merge, stitch

_BLOCK = 2048


def write_scene(path: Path, side: int) -> Path:
    """A tiled, deflated RGB GeoTIFF that repeats one generated block."""
    block, _ = generate_mosaic(np.random.default_rng(0), _BLOCK // 512)
    write_geotiff(path, block)
    with rasterio.open(path) as small:
        profile = small.profile | {"width": side, "height": side, "zlevel": 1, "num_threads": 2}
    with rasterio.open(path, "w", **profile) as file:
        for y, x in itertools.product(range(0, side, _BLOCK), repeat=2):
            file.write(block.transpose(2, 0, 1), window=((y, y + _BLOCK), (x, x + _BLOCK)))
    return path


def network_share(model: Path, scene: Path, output: Path) -> tuple[int, float, float]:
    """The objects found, the seconds of the Python call, and those of them spent in the network."""
    spent, infer = [], TorchRunner.__call__

    def timed(*arguments: Any) -> Any:
        start, outputs = time.perf_counter(), infer(*arguments)
        spent.append(time.perf_counter() - start)
        return outputs

    with mock.patch.object(TorchRunner, "__call__", timed):
        start, (found,) = time.perf_counter(), d2_orient.predict(model, scene, output)
    return len(found), time.perf_counter() - start, sum(spent)


def merging_seconds(count: int, side: int = 20_480) -> float:
    """For `count` boxes from all windows, in which an object in an overlap is seen again."""
    windows, parts = cover(side, side, 1024, 200), {}
    objects = round(count * side**2 / (len(windows) * 1024**2))
    low, high = torch.tensor([0, 0, 12, 5, -90]), torch.tensor([side, side, 30, 10, 90])
    boxes = low + torch.rand(objects, 5, generator=torch.Generator().manual_seed(0)) * (high - low)
    for window in windows:
        local = boxes - torch.tensor([window.x0, window.y0, 0, 0, 0])
        local = local[((local[:, :2] > 0) & (local[:, :2] < 1024)).all(1)]
        seen = local + 0.3 * torch.randn_like(local)
        parts[window] = Detections(seen, torch.rand(len(seen)), torch.zeros(len(seen)).long())
    return milliseconds(lambda: merge([stitch(parts, side, side, 200)], 0.1), 1, 0) / 1000


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a checkpoint, such as the demo's")
    parser.add_argument("--sides", type=int, nargs="+", default=[5120, 10_240, 20_480])
    args = parser.parse_args()
    print("| Side, px | Objects | The command, s | Peak, MB | The call, s | In the network |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        # A child's peak memory starts from its parent's, so these come before any model is loaded.
        scenes = {side: write_scene(Path(folder, f"{side}.tif"), side) for side in args.sides}
        commands = {
            side: run_command("predict", args.model, scene, "--output", f"{scene}.geojson")
            for side, scene in scenes.items()
        }
        for side, scene in scenes.items():
            objects, call, network = network_share(args.model, scene, Path(f"{scene}.2.geojson"))
            seconds, peak = commands[side]
            cells = f"{seconds:.1f} | {peak:.0f} | {call:.1f} | {network / call:.0%}"
            print(f"| {side:,} | {objects:,} | {cells} |", flush=True)
    print(f"\nMerging a million boxes: {merging_seconds(10**6):.1f} s")


if __name__ == "__main__":
    main()
