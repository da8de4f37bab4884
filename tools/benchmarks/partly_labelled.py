"""Paste real images into one raster, label its western half, train, and count the eastern half."""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image
from timing import run_command

import d2_orient
from d2_orient.data.formats import read_dataset
from d2_orient.data.generated import write_geotiff, write_polygons
from d2_orient.data.selection import ClassSelection

_SIDE = 1024  # px of the raster for each image


def write_raster(data: Path, classes: list[str], count: int, folder: Path) -> Counter[str]:
    """`count` by `count` images, those of each class dealt to either half in turn.

    Returns the objects of the eastern half.
    """
    dataset = ClassSelection(classes).applied(read_dataset(data))
    scenes = [s for s in dataset.scenes if len(s.quads) and max(s.width, s.height) <= _SIDE]
    scenes = [scenes[i] for i in np.random.default_rng(0).permutation(len(scenes))[: count**2]]
    scenes.sort(key=lambda scene: np.bincount(scene.classes).argmax())
    pixels, east = np.zeros((count * _SIDE, count * _SIDE, 3), np.uint8), Counter[str]()
    outlines, names = [], []
    for number, scene in enumerate(scenes):
        row, column = divmod(number // 2, count // 2)
        x, y = _SIDE * (column + number % 2 * count // 2), _SIDE * row
        image = np.asarray(Image.open(scene.image).convert("RGB"))
        pixels[y : y + _SIDE, x : x + _SIDE] = image.mean((0, 1))
        pixels[y : y + scene.height, x : x + scene.width] = image
        own = [dataset.classes[index] for index in scene.classes]
        if number % 2:
            east.update(own)
        else:
            outlines += list(np.add(scene.quads, (x, y)))
            names += own
    write_geotiff(folder / "raster.tif", pixels)
    (folder / "labels.gpkg").unlink(missing_ok=True)
    write_polygons(folder / "labels.gpkg", outlines, "class", names)
    return east


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a labelled folder")
    parser.add_argument("--classes", nargs="+", default=[])
    parser.add_argument("--count", type=int, default=8, help="images along a side; even")
    parser.add_argument("--output", type=Path, default=Path("output/partly_labelled"))
    args = parser.parse_args()
    folder, run = args.output / "data", args.output / "run"
    east = write_raster(args.data, args.classes, args.count, folder)
    flags = "--config-file", "surround_nano", "--data", folder, "--resume"
    run_command("train", *flags, "SEED", 1, "OUTPUT_DIR", run)
    (scene,) = d2_orient.predict(run / "model_final.pth", folder / "raster.tif")
    found = Counter(
        np.compress(scene.corners.mean(1)[:, 0] > args.count * _SIDE / 2, scene.classes)
    )
    print("| Class | In the unlabelled half | Counted there |\n|---|---|---|")
    print(*(f"| {name} | {east[name]} | {found[name]} |" for name in sorted(east)), sep="\n")


if __name__ == "__main__":
    main()
