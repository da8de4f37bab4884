"""Pictures of objects that stay readable in dense scenes: outlines only, and one legend."""

import functools
import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from ..data.rasters import Raster, View, open_raster
from ..data.records import Scene
from ..files import BLANK_SEAL, PNG_KEYWORD, writing
from ..tiling import Area, warp
from .analysis import Thresholds
from .scoring import NOTHING, PolygonDetections

_UNMEASURED = Thresholds(0.3, [])
_COLOURS = 40
_PANELS, _COLUMNS = 9, 3
_PANEL_WIDTHS = 400, 800
_LEGEND_ROW, _LEGEND_COLUMN = 28, 200
_PREVIEW_SIDES = 600, 2400

# From an object's corners: a point on either side, and twice the middle of its front.
_WEDGE = np.array([[0.75, 0, 0, 0.25], [0.5, 0.5, 0, 0], [0, 0.75, 0.25, 0], [0.5, 0.5, 0, 0]])

WHITE = (255, 255, 255)

Colour = tuple[int, ...]


def class_colour(index: int) -> Colour:
    """A bright RGB colour. Each is as far as it can be from white and from those before it."""
    return _palette()[index % _COLOURS]


@functools.cache
def _palette() -> list[Colour]:
    colours = np.array(list(itertools.product(range(0, 256, 51), repeat=3)))
    lab = cv2.cvtColor(colours[None].astype(np.float32) / 255, cv2.COLOR_RGB2Lab)[0]
    gaps = np.linalg.norm(lab - (100, 0, 0), axis=1) * (lab[:, 0] > 50)  # dark ones would not show
    chosen = []
    for _ in range(_COLOURS):
        chosen.append(best := gaps.argmax())
        gaps = np.minimum(gaps, np.linalg.norm(lab - lab[best], axis=1))
    return list(map(tuple, colours[chosen].tolist()))


def _dim_unlabelled(pixels: np.ndarray, area: Area | None, scale: float) -> None:
    if area:
        height, width = pixels.shape[:2]
        pixels[~area.holds((np.mgrid[:width, :height].T + 0.5) / scale)] //= 3


def outline(pixels: np.ndarray, quads: np.ndarray, colour: Colour, thickness: int = 1) -> None:
    """Draw ``[N, 4, 2]`` quadrilaterals on `pixels`, to a sixteenth of a pixel."""
    across, down = quads.T
    height, width = pixels.shape[:2]
    beyond = (across.max(0) < -thickness) | (across.min(0) > width + thickness)
    quads = quads[~(beyond | (down.max(0) < -thickness) | (down.min(0) > height + thickness))]
    points = np.round((quads - 0.5).clip(-1e6, 1e6) * 16).astype(np.int32)
    cv2.polylines(pixels, list(points), True, colour, thickness, cv2.LINE_AA, shift=4)


def picture(
    raster: Raster, scale: float, corner: np.ndarray | None = None, side: int | None = None
) -> np.ndarray:
    """8-bit RGB of a whole raster at `scale`, or of the square of `side` px from a `corner` of it.

    It shows the first three bands, or the first as grey. Deeper values are stretched to fit.
    """
    colours = raster.layout.colours
    bands = colours[:3] if len(colours) > 2 else colours[:1] * 3
    blank = (0.0 if raster.layout.dtype == "uint8" else math.nan,) * 3
    size = [side or max(1, round(length * scale)) for length in (raster.width, raster.height)]
    shift = np.zeros(2) if corner is None else -scale * corner
    fill = None if corner is None else blank
    pixels = warp(View(raster, bands, blank), scale * np.eye(2), shift, size, fill)
    if pixels.dtype != np.uint8:
        known = pixels[np.isfinite(pixels)]
        low, high = (
            np.percentile(known[:: 1 + len(known) // 10**6], [1, 99.8]) if len(known) else (0, 1)
        )
        pixels = np.nan_to_num((pixels - low) * (255 / max(high - low, 1e-30))).clip(0, 255)
    return np.ascontiguousarray(pixels, np.uint8)


def _by_class(
    pixels: np.ndarray, quads: np.ndarray, classes: np.ndarray, headed: Collection[int]
) -> None:
    """Outline objects in their classes' colours, thinly if they are small. A wedge is the front."""
    if len(quads):
        thickness = 2 if np.median(np.ptp(quads, axis=1).max(1)) > 24 else 1
        for label in np.unique(classes):
            own = quads[classes == label]
            outline(pixels, own, class_colour(label), thickness)
            if label in headed:
                outline(pixels, _WEDGE @ own, class_colour(label))


def _with_legend(pixels: np.ndarray, legend: Sequence[tuple[str, Colour]]) -> Image.Image:
    height, width = pixels.shape[:2]
    font = ImageFont.load_default(18)
    legend = [(text[:60], colour) for text, colour in legend]
    column = max([_LEGEND_COLUMN, *(int(font.getlength(text)) + 24 for text, _ in legend)])
    per_row = max(1, width // column)
    top = _LEGEND_ROW * math.ceil(len(legend) / per_row)
    sheet = Image.new("RGB", (width, top + height))
    for i, (text, colour) in enumerate(legend):
        place = 8 + i % per_row * column, 3 + i // per_row * _LEGEND_ROW
        ImageDraw.Draw(sheet).text(place, text, colour, font)
    sheet.paste(Image.fromarray(pixels), (0, top))
    return sheet


def save_picture(path: Path, sheet: Image.Image) -> None:
    """As a PNG file that is known for our own."""
    remarks = PngImagePlugin.PngInfo()
    remarks.add_text(PNG_KEYWORD, BLANK_SEAL)
    with writing(path) as file:
        sheet.save(file, "PNG", compress_level=1, pnginfo=remarks)


def draw_scene(
    raster: Raster,
    objects: Scene | PolygonDetections,
    classes: Sequence[str],
    headed: Collection[int] = (),
) -> Image.Image:
    """A picture of one image with its objects, and the count of each class.

    `headed` are the classes in which detections have a heading.
    """
    side = max(raster.height, raster.width)
    scale = np.clip(side, *_PREVIEW_SIDES) / side
    pixels, legend = picture(raster, scale), []
    if isinstance(objects, Scene) and objects.area:
        _dim_unlabelled(pixels, objects.area, scale)
        legend.append(("dark: not labelled", WHITE))
    headed = objects.headed if isinstance(objects, Scene) else headed
    _by_class(pixels, objects.quads * scale, objects.classes, headed)
    counts = zip(*np.unique(objects.classes, return_counts=True), strict=True)
    return _with_legend(
        pixels, [(f"{classes[i]}: {count}", class_colour(i)) for i, count in counts] + legend
    )


def draw_sheet(
    path: Path,
    scenes: Sequence[Scene],
    found: Mapping[str, PolygonDetections],
    classes: Sequence[str],
    thresholds: Thresholds | None = None,
    headed: Collection[int] = (),
) -> None:
    """Save a picture of a few evenly spaced scenes, with labels and confident detections."""
    scenes = scenes[:: max(1, len(scenes) // _PANELS)][:_PANELS]
    width = int(np.clip(max(scene.width for scene in scenes), *_PANEL_WIDTHS))
    height = 4 + math.ceil(width * min(1, max(scene.height / scene.width for scene in scenes)))
    columns = min(_COLUMNS, len(scenes))
    sheet = np.zeros((height * math.ceil(len(scenes) / columns), columns * width, 3), np.uint8)
    for i, scene in enumerate(scenes):
        scale = min((height - 4) / scene.height, (width - 4) / scene.width)
        panel = picture(open_raster(scene.image), scale)
        _dim_unlabelled(panel, scene.area, scale)
        outline(panel, scene.without_ignored().quads * scale, WHITE)
        own = found.get(str(scene.image), NOTHING).labelled_in(scene)
        quads, _, labels = own.take((thresholds or _UNMEASURED).passed(own))
        _by_class(panel, quads * scale, labels, headed)
        x, y = 2 + i % columns * width, 2 + i // columns * height
        sheet[y : y + len(panel), x : x + panel.shape[1]] = panel
    legend = [("labels", WHITE), *((name, class_colour(i)) for i, name in enumerate(classes))]
    save_picture(path, _with_legend(sheet, legend))
