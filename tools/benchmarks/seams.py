"""AP on and away from window borders, and with test-time augmentation, on real labelled images.

The images of one split are pasted, at random offsets, into large scenes.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import d2_orient
from d2_orient.data.formats import read_dataset
from d2_orient.data.generated import write_geotiff
from d2_orient.data.rasters import Bands, open_raster
from d2_orient.data.records import Scene
from d2_orient.evaluation.analysis import ap50_among
from d2_orient.evaluation.scoring import Matches, PolygonDetections, score
from d2_orient.tiling import cover

_WIDTH = 8192
_AUGMENTATIONS = {
    "None": [],
    "Mirror": ["TEST.AUG.ENABLED", True, "ORIENT.TEST.AUG_TURNS", False],
    "Mirror and turns (`--tta`)": ["TEST.AUG.ENABLED", True],
    "And three scales": ["TEST.AUG.ENABLED", True, "ORIENT.TEST.AUG_SCALES", (0.8, 1, 1.25)],
}


def pasted(scenes: list[Scene], path: Path, rng: np.random.Generator) -> Scene:
    """One GeoTIFF with all `scenes` in rows, in a random order."""
    x, y, bottom, places = 0, int(rng.integers(400)), 0, []
    for scene in (scenes[i] for i in rng.permutation(len(scenes))):
        if x + scene.width > _WIDTH:
            x, y = int(rng.integers(400)), bottom
        places.append((scene, x, y))
        x, bottom = x + scene.width, max(bottom, y + scene.height)
    pixels = np.zeros((bottom, _WIDTH, 3), np.uint8)
    for scene, x, y in places:
        pixels[y : y + scene.height, x : x + scene.width] = Bands().view(open_raster(scene.image))[
            :, :
        ]
    write_geotiff(path, pixels, compress=None)
    columns = [(s.quads + np.array([x, y]), s.classes, s.difficult) for s, x, y in places]
    quads, classes, difficult = map(np.concatenate, zip(*columns, strict=True))
    return Scene(path.stem, path, bottom, _WIDTH, quads, classes, difficult)


def on_seam(quads: np.ndarray, scene: Scene, window: int, overlap: int) -> np.ndarray:
    """Which objects a window's inner border runs through."""
    windows = np.array(cover(scene.height, scene.width, window, overlap))
    low, high = quads.min(1), quads.max(1)
    crossed = np.zeros(len(quads), bool)
    for axis in 0, 1:
        for line in np.unique(windows[:, axis::2])[1:-1]:
            crossed |= (low[:, axis] < line) & (line < high[:, axis])
    return crossed


def main() -> None:
    """Print both tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--split", default="test")
    parser.add_argument("--layouts", type=int, default=8)
    args = parser.parse_args()
    keys = d2_orient.load_config(weights=args.model).ORIENT
    sources = read_dataset(args.data, keys.CLASSES).splits[args.split]

    def matched(scenes: list[Scene], *opts: object) -> Matches:
        floor, images = keys.TEST.SCORE_THRESHOLD, [scene.image for scene in scenes]
        results = d2_orient.predict(args.model, images, score_threshold=floor, opts=opts)
        found: dict[str, PolygonDetections] = {
            str(result.image): result.found for result in results
        }
        return Matches(scenes, found, keys.CLASSES)

    with tempfile.TemporaryDirectory() as folder:
        rng = np.random.default_rng(0)
        scenes = [pasted(sources, Path(folder, f"{n}.tif"), rng) for n in range(args.layouts)]
        tiled = matched(scenes)
        # Larger objects are cut more often. Windows twice as large show how they do when whole.
        wider = matched(scenes, "ORIENT.WINDOW.SIZE", 2 * keys.WINDOW.SIZE + 320)
    print("| Objects | Count | AP50 | AP50 with the seams elsewhere |\n|---|---|---|---|")
    for name, wanted in ("On a seam", True), ("Away from seams", False):
        cells = []
        for matches in tiled, wider:
            truths, found = (
                np.concatenate(
                    [
                        on_seam(x.quads[x.images == i], s, keys.WINDOW.SIZE, keys.WINDOW.OVERLAP)
                        for i, s in enumerate(matches.scenes)
                    ]
                )
                == wanted
                for x in (matches.truths, matches.found)
            )
            cells.append(f"{ap50_among(matches, truths, found)[1]:.1f}")
        print(f"| {name} | {truths.sum()} | {' | '.join(cells)} |", flush=True)

    print("\n| Augmentation | AP50 | AP75 | Seconds |\n|---|---|---|---|")
    for name, opts in _AUGMENTATIONS.items():
        start, scores = time.perf_counter(), score(matched(sources, *opts))
        cells = [f"{scores[key]:.1f}" for key in ("AP50_voc12", "AP75_voc12")]
        print(f"| {name} | {' | '.join(cells)} | {time.perf_counter() - start:.0f} |", flush=True)


if __name__ == "__main__":
    main()
