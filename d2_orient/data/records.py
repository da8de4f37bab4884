"""The record that every label format is read into."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.structures import BoxMode

from .. import geometry
from ..errors import DataError

Record = dict[str, Any]  # one image in Detectron2's data set format


class Problem(NamedTuple):
    """Something wrong in a data set that does not stop it being used."""

    kind: str
    file: Path
    line: int | None = None

    @property
    def place(self) -> str:
        """The file, with the line if there is one."""
        return f"{self.file}" if self.line is None else f"{self.file}:{self.line}"


@dataclass
class Scene:
    """A whole image and its objects, as quadrilaterals in its own pixels."""

    name: str
    image: Path
    height: int
    width: int
    quads: np.ndarray  # [N, 4, 2]
    classes: np.ndarray  # [N] indices
    difficult: np.ndarray  # [N]; 1 is trained on but not scored, 2 and up is neither
    labelled: bool = True

    def to_record(self) -> Record:
        """Detectron2's form. Each annotation also keeps its ``quad`` and ``difficult``."""
        record: Record = {
            "file_name": str(self.image),
            "image_id": self.name,
            "height": self.height,
            "width": self.width,
        }
        if self.labelled:
            boxes = geometry.polygons_to_boxes(torch.from_numpy(self.quads))
            columns = boxes, self.classes, self.quads.reshape(-1, 8), self.difficult
            mode = BoxMode.XYWHA_ABS
            record["annotations"] = [
                {"bbox": box, "bbox_mode": mode, "category_id": c, "quad": quad, "difficult": hard}
                for box, c, quad, hard in zip(*(x.tolist() for x in columns), strict=True)
            ]
        return record

    @classmethod
    def from_record(cls, record: Record) -> "Scene":
        """The reverse of `to_record`. Annotations with only an ``XYWHA_ABS`` box will do."""
        annotations = record.get("annotations", [])
        quads = [_quad(annotation, record["file_name"]) for annotation in annotations]
        return cls(
            name=str(record.get("image_id", record["file_name"])),
            image=Path(record["file_name"]),
            height=record["height"],
            width=record["width"],
            quads=np.array(quads, np.float64).reshape(-1, 4, 2),
            classes=np.array([a["category_id"] for a in annotations], np.int64),
            difficult=np.array(
                [a.get("difficult", 2 * a.get("iscrowd", 0)) for a in annotations], np.int64
            ),
            labelled="annotations" in record,
        )


def _quad(annotation: dict[str, Any], image: str) -> list[float]:
    if "quad" in annotation:
        return annotation["quad"]
    if annotation.get("bbox_mode") != BoxMode.XYWHA_ABS:
        raise DataError(f"{image}: annotations need a 'bbox' in BoxMode.XYWHA_ABS, or a 'quad'")
    return box_corners(annotation["bbox"])


def box_corners(box: list[float]) -> list[float]:
    """(cx, cy, w, h, angle) -> x1, y1, ..., x4, y4."""
    return geometry.boxes_to_polygons(torch.tensor(box, dtype=torch.float64)).flatten().tolist()


@dataclass
class Dataset:
    """All splits of a labelled folder."""

    format: str
    classes: tuple[str, ...]
    splits: dict[str, list[Scene]]
    problems: list[Problem]
