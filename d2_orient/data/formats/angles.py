"""Fields that look like angles, and telling which way an undeclared angle turns."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ...errors import DataError
from ..rasters import Raster, open_raster
from .parsing import Element, is_number

_ANGLE = re.compile(
    r"(?<![a-z])(angle|ang|theta|rot|rotat(e|ed|ion)|orient(ation|ed)?|heading|direction|yaw|phi"
    r"|azimuth|bearing|obb|pointobb|rb?box)(?![a-z])"
)
_NO_ANGLE_OF_AN_OBJECT = re.compile(r"sun|solar|view|nadir|incid|sensor|camera|elev")

_IMAGES_ASKED, _BOXES_ASKED = 12, 8  # boxes in each image
_CLEARLY_MORE, _AGREEING = 1.5, 0.8


@lru_cache(maxsize=256)
def angle_fields(names: tuple[str, ...]) -> list[str]:
    """Those of an object's fields whose names suggest an angle or a turned box."""
    spaced = {name: re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower() for name in names}
    return [
        n for n, w in spaced.items() if _ANGLE.search(w) and not _NO_ANGLE_OF_AN_OBJECT.search(w)
    ]


def unused_angle(fields: Mapping[str, Any], used: str = "") -> tuple[str, float] | None:
    """The first field but `used` that holds an angle other than 0, or a box that ends in one.

    It may lie in a group of fields, or be one of a list of names and values.
    """
    for name in angle_fields(tuple(fields)):
        value = fields[name]
        value = value[-1] if isinstance(value, list) and value else value
        if name != used and is_number(value) and 0 < abs(float(value)) < math.inf:
            return name, float(value)
    for value in fields.values():
        for group in (
            value if type(value) is list and value and type(value[0]) is dict else (value,)
        ):
            if type(group) is dict:
                pair = {str(group["name"]): group.get("value")} if "name" in group else {}
                if found := unused_angle(group | pair, used):
                    return found
    return None


def unused_xml_angle(element: Element, used: str = "") -> tuple[str, float] | None:
    """The same among the tags and attributes of an element, at any depth."""
    fields = {}
    for child in element.iter():
        fields[child.tag] = child.text
        fields.update(child.items())
    return unused_angle(fields, used)


def turns_clockwise(images: Iterable[tuple[Path, Sequence[Sequence[float]]]]) -> bool | None:
    """Whether the angles of these images' boxes are clockwise, or None if the pixels do not tell.

    A box that is turned the right way has its long sides on its object's edges.
    """
    strengths, asked = [], 0
    for path, boxes in images:
        # A square or upright box looks much the same whichever way it is turned.
        telling = [
            box
            for box in boxes
            if 3 < min(box[2:4]) < max(box[2:4]) / 1.5 < 1000 and 12 < box[4] % 90 < 78
        ]
        if not telling:
            continue
        try:
            raster = open_raster(path)
            for *box, angle in telling[:_BOXES_ASKED]:
                strengths.append([_edge_strength(raster, *box, a) for a in (angle, -angle)])
        except DataError:  # assembly names the damage
            continue
        if (asked := asked + 1) == _IMAGES_ASKED:
            break
    as_given, flipped = np.reshape(strengths, (-1, 2)).T
    votes = (flipped > _CLEARLY_MORE * as_given).sum(), (as_given > _CLEARLY_MORE * flipped).sum()
    if max(votes) < max(2, _AGREEING * sum(votes), len(strengths) / 3):
        return None
    return bool(votes[0] > votes[1])


def _edge_strength(raster: Raster, *box: float) -> float:
    """How strong the edges are that run along a box, from end to end."""
    x, y, width, height, angle = box
    if height > width:
        width, height, angle = height, width, angle + 90
    along, across = np.meshgrid(
        np.linspace(-0.4, 0.4, 32) * width, np.linspace(-0.8, 0.8, 24) * height
    )
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    columns = (x - 0.5 + along * cos + across * sin).clip(0, raster.width - 1)
    rows = (y - 0.5 - along * sin + across * cos).clip(0, raster.height - 1)
    top, left = int(rows.min()), int(columns.min())
    window = slice(top, int(rows.max()) + 2), slice(left, int(columns.max()) + 2)
    grey = np.nan_to_num(raster.read(*window, raster.layout.colours[:3])[0].mean(2, np.float32))
    grid = (columns - left).astype(np.float32), (rows - top).astype(np.float32)
    patch = cv2.remap(grey, *grid, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return float(np.square(np.diff(patch.mean(1))).sum())
