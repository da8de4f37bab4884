"""Time ``predict`` on many tiles of a generated scene, and on a small area of a COG over HTTP."""

import argparse
import http.server
import itertools
import multiprocessing
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import rasterio
import rasterio.shutil
from scenes import write_scene
from timing import run_command

import d2_orient
from d2_orient.data.generated import write_geotiff, write_polygons
from d2_orient.tiling.resampling import UNIT_SQUARE

_TILE, _OVERLAP, _COG_SIDE = 256, 32, 20_480


class Ranges(http.server.BaseHTTPRequestHandler):
    """Serves the parts of one file, and counts their bytes."""

    file: Path
    sent = multiprocessing.Value("q")

    def log_message(self, *_: Any) -> None:
        """Say nothing."""

    def do_HEAD(self) -> None:
        """The file's size."""
        self.send_response(200 if self.path == f"/{self.file.name}" else 404)
        self.send_header("Content-Length", str(self.file.stat().st_size))
        self.end_headers()

    def do_GET(self) -> None:
        """A range of it."""
        if self.path != f"/{self.file.name}":
            return self.send_error(404)
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        with self.file.open("rb") as stream:
            stream.seek(first)
            part = stream.read(last + 1 - first)
        self.sent.value += len(part)
        self.send_response(206)
        whole = self.file.stat().st_size
        self.send_header("Content-Range", f"bytes {first}-{first + len(part) - 1}/{whole}")
        self.send_header("Content-Length", str(len(part)))
        self.end_headers()
        self.wfile.write(part)
        return None


def tiles(model: Path, scene: Path, across: int) -> str:
    """A square of overlapping tiles, beside the same pixels as one file."""
    folder, step = scene.parent / f"tiles_{across}", _TILE - _OVERLAP

    def copy(path: Path, x: int, y: int, side: int) -> None:
        window = (y, y + side), (x, x + side)
        pixels = file.read(window=window).transpose(1, 2, 0)
        write_geotiff(path, pixels, file.window_transform(window)[:6], zlevel=1)

    with rasterio.open(scene) as file:
        for y, x in itertools.product(range(0, across * step, step), repeat=2):
            copy(folder / f"{x}_{y}.tif", x, y, _TILE)
        copy(whole := folder.with_suffix(".tif"), 0, 0, across * step + _OVERLAP)
    cells = [f"{across**2:,}"]
    for source in folder, whole:
        seconds, peak = run_command("predict", model, source, "--output", f"{source}.csv")
        objects = len(Path(f"{source}.csv").read_text().splitlines()) - 1
        cells += [f"{objects:,}", f"{seconds:.1f}", f"{peak:.0f}"]
    return f"| {' | '.join(cells)} |"


def over_http(model: Path, scene: Path) -> Iterator[str]:
    """A hundredth of a COG, and all of it. The model is loaded already."""
    Ranges.file, aoi = scene.with_name("cog.tif"), scene.with_name("aoi.gpkg")
    rasterio.shutil.copy(scene, Ranges.file, driver="COG", compress="deflate", level=1)
    write_polygons(aoi, (UNIT_SQUARE / 10 + 0.43) * _COG_SIDE, "name", ["area"])
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Ranges) as server:
        multiprocessing.get_context("fork").Process(
            target=server.serve_forever, daemon=True
        ).start()
        for name, area in ("A hundredth", aoi), ("All", None):
            predictor, before = d2_orient.Predictor(model, aoi=area), Ranges.sent.value
            start = time.perf_counter()
            (found,) = predictor(f"http://127.0.0.1:{server.server_port}/cog.tif")
            share = (Ranges.sent.value - before) / Ranges.file.stat().st_size
            yield f"| {name} | {len(found):,} | {time.perf_counter() - start:.1f} | {share:.1%} |"


def main() -> None:
    """Print both tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a checkpoint, such as the demo's")
    model = parser.parse_args().model
    with tempfile.TemporaryDirectory() as folder:
        scene = write_scene(Path(folder, "scene.tif"), _COG_SIDE)
        print("| Tiles | Objects | s | Peak, MB | As one file: objects | s | Peak, MB |")
        print("|---" * 7 + "|")
        for across in 15, 45:
            print(tiles(model, scene, across), flush=True)
        print("\n| Area | Objects | s | Of the file's bytes |\n|---|---|---|---|")
        print(*over_http(model, scene), sep="\n")


if __name__ == "__main__":
    main()
