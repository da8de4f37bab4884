"""Pictures of detections that stay readable in dense scenes: outlines only, and one legend."""

import colorsys
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..data.rasters import read_image
from ..data.records import Scene
from .scoring import NOTHING, Found

_SHOWN_ABOVE = 0.3
_PANELS, _COLUMNS = 9, 3
_PANEL_WIDTHS = 400, 800
_LEGEND_ROW, _LEGEND_COLUMN = 28, 200
_WHITE = (255, 255, 255)

Colour = tuple[int, ...]


def class_colour(index: int) -> Colour:
    """A bright RGB colour, far in hue from those of the classes next to it."""
    return tuple(round(255 * c) for c in colorsys.hsv_to_rgb((0.33 + 0.618 * index) % 1, 0.85, 1))


def outline(pixels: np.ndarray, quads: np.ndarray, colour: Colour, thickness: int = 1) -> None:
    """Draw ``[N, 4, 2]`` quadrilaterals on `pixels`, to a sixteenth of a pixel."""
    points = np.round((quads - 0.5).clip(-1e6, 1e6) * 16).astype(np.int32)
    cv2.polylines(pixels, list(points), True, colour, thickness, cv2.LINE_AA, shift=4)


def _panel(scene: Scene, found: Found, height: int, width: int) -> np.ndarray:
    pixels = read_image(scene.image)
    scale = min(height / len(pixels), width / pixels.shape[1])
    size = [max(1, round(side * scale)) for side in pixels.shape[1::-1]]
    pixels = cv2.resize(
        pixels, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    )
    outline(pixels, scene.quads * scale, _WHITE)
    shown = found.scores > _SHOWN_ABOVE
    for label in np.unique(found.classes[shown]):
        outline(
            pixels, found.quads[shown & (found.classes == label)] * scale, class_colour(label), 2
        )
    return pixels


def draw_sheet(
    path: Path, scenes: Sequence[Scene], found: Mapping[str, Found], classes: Sequence[str]
) -> None:
    """Save a picture of a few evenly spaced scenes, with labels and confident detections."""
    scenes = scenes[:: max(1, len(scenes) // _PANELS)][:_PANELS]
    width = int(np.clip(max(scene.width for scene in scenes), *_PANEL_WIDTHS))
    height = math.ceil(width * min(1, max(scene.height / scene.width for scene in scenes)))
    columns = min(_COLUMNS, len(scenes))
    legend = [("labels", _WHITE), *((name, class_colour(i)) for i, name in enumerate(classes))]
    per_row = columns * width // _LEGEND_COLUMN
    top = _LEGEND_ROW * math.ceil(len(legend) / per_row)
    sheet = Image.new("RGB", (columns * width, top + height * math.ceil(len(scenes) / columns)))
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(18)
    for i, (name, colour) in enumerate(legend):
        pen.text(
            (8 + i % per_row * _LEGEND_COLUMN, 3 + i // per_row * _LEGEND_ROW), name, colour, font
        )
    for i, scene in enumerate(scenes):
        panel = _panel(scene, found.get(str(scene.image), NOTHING), height - 4, width - 4)
        sheet.paste(
            Image.fromarray(panel), (2 + i % columns * width, top + 2 + i // columns * height)
        )
    sheet.save(path, compress_level=1)
