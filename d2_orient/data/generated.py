"""Generated aerial-like scenes, for the demo and for tests: a coast with ships, cars and planes."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from .. import geometry
from ..system.extras import require
from ..tiling.resampling import UNIT_SQUARE
from .formats import dota
from .formats.listing import Label
from .rasters import Georeference, encoding

_GRID, _CRS = (0.5, 0, 500_000, 0, -0.5, 6_000_000), "EPSG:32631"

Shape = list[tuple[float, float]]  # in units of the box: x towards the front, both from -0.5 to 0.5


def _mirrored(half: Shape) -> Shape:
    return half + [(x, -y) for x, y in reversed(half)]


def _block(back: float, front: float, half_width: float) -> Shape:
    return _mirrored([(back, half_width), (front, half_width)])


_HULL = _mirrored([(-0.5, 0.38), (-0.42, 0.5), (0.22, 0.5), (0.4, 0.28), (0.5, 0.0)])
_FUSELAGE = _mirrored([(-0.5, 0.03), (-0.3, 0.065), (0.4, 0.065), (0.5, 0.0)])
_WINGS = _mirrored([(-0.05, 0.0), (-0.2, 0.5), (-0.11, 0.5), (0.22, 0.0)])
_TAIL = _mirrored([(-0.45, 0.0), (-0.5, 0.2), (-0.45, 0.2), (-0.3, 0.0)])

# Each part has a shape and a brightness, as a factor on the object's paint.
_PARTS = {
    "ship": [(_HULL, 1.0), (_block(-0.18, 0.25, 0.3), 0.6), (_block(-0.4, -0.24, 0.36), 1.5)],
    "vehicle": [
        (_block(-0.5, 0.5, 0.5), 1.0),
        (_block(0.1, 0.26, 0.4), 0.25),
        (_block(-0.36, -0.26, 0.38), 0.3),
    ],
    "plane": [(_WINGS, 0.88), (_TAIL, 0.88), (_FUSELAGE, 1.05)],
}
# Ranges of length in px and of length over width, and how many to try to place.
_SIZES = {
    "plane": ((36, 64), (1.05, 1.2), 10),
    "ship": ((36, 96), (3.2, 5), 16),
    "vehicle": ((20, 32), (2, 2.5), 18),
}
_PAINTS = np.array(
    [(235, 235, 230), (200, 60, 50), (70, 110, 205), (225, 190, 70), (190, 195, 200)]
)


def _noise(rng: np.random.Generator, size: int, cells: int) -> np.ndarray:
    coarse = rng.standard_normal((cells, cells), np.float32)
    return cv2.resize(coarse, (size, size), interpolation=cv2.INTER_CUBIC)


def _ground(rng: np.random.Generator, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Water, a beach, fields and a road; and which pixels are water."""
    relief = _noise(rng, size, 3) + 0.12 * _noise(rng, size, 10) + 0.02 * _noise(rng, size, 40)
    relief -= np.quantile(relief[::8, ::8], rng.uniform(0.35, 0.55))
    dryness = (0.5 + 0.4 * _noise(rng, size, 7)).clip(0, 1)[..., None]
    pixels = (1 - dryness) * np.array([70, 100, 60]) + dryness * np.array([135, 125, 90])
    ends = rng.integers(0, size, 2).tolist()
    cv2.line(pixels, (0, ends[0]), (size, ends[1]), (100, 100, 104), 18)
    pixels += 5 * _noise(rng, size, size // 6)[..., None]
    water = relief < 0
    pixels[relief < 0.05] = (175, 165, 130)
    pixels[water] = np.array([38, 78, 100]) + 14 * relief[water, None].clip(min=-1.2)
    return pixels.clip(0, 255).astype(np.uint8), water


def _fill(pixels: np.ndarray, outline: np.ndarray, colour: np.ndarray) -> None:
    points = np.round((outline - 0.5) * 16).astype(np.int32)
    cv2.fillPoly(pixels, [points], colour.clip(0, 255).tolist(), cv2.LINE_AA, shift=4)


def generate_scene(rng: np.random.Generator, size: int = 512) -> tuple[np.ndarray, list[Label]]:
    """A square RGB scene and the exact labels of its objects."""
    pixels, water = _ground(rng, size)
    taken = np.zeros((size, size), np.uint8)
    labels: list[Label] = []
    for name, (lengths, aspects, tries) in _SIZES.items():
        length = rng.uniform(*lengths, tries)
        centres, angles = rng.uniform(0, size, (tries, 2)), rng.uniform(-180, 180, tries)
        boxes = np.column_stack([centres, length, length / rng.uniform(*aspects, tries), angles])
        for quad in geometry.boxes_to_polygons(torch.from_numpy(boxes)).numpy():
            centre, axes = quad.mean(0), np.stack([quad[1] - quad[0], quad[3] - quad[0]])
            x, y = np.vstack([quad, centre]).astype(int).T
            if quad.min() < 0 or quad.max() >= size or (water[y, x] != (name == "ship")).any():
                continue
            footprint = np.zeros_like(taken)
            _fill(footprint, centre + 1.15 * (quad - centre), np.array([1]))
            if (footprint & taken).any():
                continue
            taken |= footprint
            paint = _PAINTS[0 if name == "plane" else rng.integers(len(_PAINTS))] * rng.uniform(
                0.8, 1
            )
            outlines = [(centre + np.array(shape) @ axes, shade) for shape, shade in _PARTS[name]]
            for outline, _ in outlines:
                _fill(pixels, outline + 1.2, 0.55 * pixels[y[0], x[0]])  # its shadow
            for outline, shade in outlines:
                _fill(pixels, outline, paint * shade)
            labels.append(Label(quad.ravel().tolist(), name, 0, len(labels) + 1))
    grain = 3 * rng.standard_normal((size, size, 1), np.float32)
    return (cv2.GaussianBlur(pixels, (3, 3), 0.6) + grain).clip(0, 255).astype(np.uint8), labels


def write_dataset(root: Path, counts: dict[str, int], size: int = 512) -> None:
    """Write this many scenes for each split, in DOTA's layout. They are the same every time."""
    for seed, (split, count) in enumerate(counts.items()):
        images, label_files = root / split / "images", root / split / "labelTxt"
        images.mkdir(parents=True, exist_ok=True)
        label_files.mkdir(exist_ok=True)
        for index in range(count):
            pixels, labels = generate_scene(np.random.default_rng([seed, index]), size)
            name = f"{split}_{index:03d}"
            cv2.imencode(".png", pixels[..., ::-1])[1].tofile(images / f"{name}.png")
            dota.write_labels(label_files / f"{name}.txt", labels)


def generate_mosaic(
    rng: np.random.Generator, count: int, size: int = 512
) -> tuple[np.ndarray, list[Label]]:
    """A large scene of `count` by `count` generated ones, and its labels."""
    pixels, labels = np.empty((count * size, count * size, 3), np.uint8), []
    for y, x in itertools.product(range(0, count * size, size), repeat=2):
        pixels[y : y + size, x : x + size], own = generate_scene(rng, size)
        labels += [a._replace(outline=np.add(a.outline, [x, y] * 4).tolist()) for a in own]
    return pixels, labels


def write_geotiff(
    path: Path,
    pixels: np.ndarray,
    transform: Sequence[float] = _GRID,
    crs: str = _CRS,
    **profile: Any,
) -> None:
    """Write ``[H, W, bands]`` pixels as a tiled GeoTIFF, by default at 0.5 m in the North Sea."""
    encoding.write_geotiff(path, pixels, transform, crs, **profile)


def write_polygons(path: Path, outlines: Any, field: str, values: Sequence[str]) -> None:
    """Write quadrilaterals in the pixels of `write_geotiff`'s default grid as a GIS layer."""
    shapely = require("shapely")
    points = Georeference(_GRID, _CRS).to_map(np.reshape(outlines, (-1, 4, 2)))
    contents = shapely.to_wkb(shapely.polygons(points)), [np.array(values, object)], [field]
    require("pyogrio.raw").write(path, *contents, geometry_type="Polygon", crs=_CRS)


def write_port(folder: str | Path, count: int = 6, seed: int = 7) -> list[Label]:
    """Write a raster, labels of its western half, and zones. Returns all its objects."""
    folder = Path(folder)
    pixels, labels = generate_mosaic(np.random.default_rng(seed), count)
    write_geotiff(folder / "port.tif", pixels, _GRID, _CRS)
    side = len(pixels)
    west = [label for label in labels if np.mean(label.outline[::2]) < side / 2]
    write_polygons(
        folder / "labels.gpkg", [x.outline for x in west], "class", [x.name for x in west]
    )
    berths = np.array(
        [(UNIT_SQUARE + corner) * (side / 2, side / 3) for corner in np.ndindex(2, 3)]
    )
    write_polygons(
        folder / "zones.gpkg", berths, "name", [f"Berth {number}" for number in range(1, 7)]
    )
    return labels
