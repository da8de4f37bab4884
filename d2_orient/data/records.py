"""The record that every label format is read into."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.structures import BoxMode

from .. import geometry
from ..errors import DataError
from ..tiling import Area, PixelSize

Record = dict[str, Any]  # one image in Detectron2's data set format

# The `difficult` of a region that is no object of its scene, and is no background either.
IGNORED = 3


class Problem(NamedTuple):
    """Something wrong in a data set that does not stop it being used."""

    kind: str
    file: Path
    line: int | None = None
    item: str = ""  # what in the file is meant, where a line may not tell

    @property
    def place(self) -> str:
        """The file, with the line and the item if there are any."""
        line = "" if self.line is None else f":{self.line}"
        return f"{self.file}{line}" + (self.item and f" ({self.item})")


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
    pixel_size: PixelSize | None = None
    damage: str = ""  # why its image cannot be opened, if it cannot
    part: str = ""  # its split, if several splits each label other objects in the image
    unlabelled: tuple[int, ...] = ()  # classes that it may show, though its labels leave them out
    area: Area | None = None  # the part that is labelled, if not all of it is
    doubtful: Area | None = None  # a part without labels, which may or may not have been looked at
    headed: tuple[int, ...] = ()  # classes whose quadrilaterals start with the object's front edge

    @property
    def has_image(self) -> bool:
        """False if its image is damaged or never came with the labels."""
        return self.height > 0

    def objects(self) -> Iterator[tuple[list[float], int, int]]:
        """Each object's eight coordinates, class and ``difficult`` flag."""
        columns = self.quads.reshape(-1, 8), self.classes, self.difficult
        return zip(*(column.tolist() for column in columns), strict=True)

    def without_ignored(self) -> "Scene":
        """Itself, less its `IGNORED` regions."""
        if (kept := self.difficult != IGNORED).all():
            return self
        columns = self.quads[kept], self.classes[kept], self.difficult[kept]
        return replace(self, quads=columns[0], classes=columns[1], difficult=columns[2])

    def to_record(self, class_names: tuple[str, ...] = ()) -> Record:
        """Detectron2's form. Each annotation also keeps its ``quad`` and ``difficult``."""
        record: Record = {
            "file_name": str(self.image),
            "image_id": self.name,
            "height": self.height,
            "width": self.width,
        }
        if class_names:
            record["class_names"] = class_names
        if self.unlabelled:
            record["unlabelled_classes"] = self.unlabelled
        if self.headed:
            record["heading_classes"] = self.headed
        if self.area:
            record |= {"labelled_area": self.area, "doubtful_area": self.doubtful}
        if self.pixel_size:
            record["pixel_size"] = self.pixel_size
        if self.labelled:
            boxes = geometry.polygons_to_boxes(torch.from_numpy(self.quads))
            mode = BoxMode.XYWHA_ABS
            record["annotations"] = [
                {"bbox": box, "bbox_mode": mode, "category_id": c, "quad": quad, "difficult": hard}
                for box, (quad, c, hard) in zip(boxes.tolist(), self.objects(), strict=True)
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
            pixel_size=record.get("pixel_size"),
            unlabelled=tuple(record.get("unlabelled_classes", ())),
            area=record.get("labelled_area"),
            doubtful=record.get("doubtful_area"),
            headed=tuple(record.get("heading_classes", ())),
        )


def _quad(annotation: dict[str, Any], image: str) -> list[float]:
    if "quad" in annotation:
        return annotation["quad"]
    if annotation.get("bbox_mode") != BoxMode.XYWHA_ABS:
        raise DataError(f"{image}: annotations need a 'bbox' in BoxMode.XYWHA_ABS, or a 'quad'")
    box = torch.tensor(annotation["bbox"], dtype=torch.float64)
    return geometry.boxes_to_polygons(box).flatten().tolist()


@dataclass
class Dataset:
    """All splits of a labelled folder."""

    format: str
    classes: tuple[str, ...]
    splits: dict[str, list[Scene]]
    problems: list[Problem]
    errors: list[str]  # one for each file that cannot be read

    @property
    def scenes(self) -> list[Scene]:
        """Each image once, though splits such as ``trainval`` repeat them."""
        return list(
            {(s.image, s.part): s for split in self.splits.values() for s in split}.values()
        )

    @property
    def difficult_objects(self) -> int:
        """How many objects are flagged."""
        return sum(int(np.count_nonzero(scene.difficult)) for scene in self.scenes)

    def without_ignored(self) -> tuple["Dataset", list[str]]:
        """Only its objects, and a note on any ignored regions for those who write it."""
        count = sum(int((scene.difficult == IGNORED).sum()) for scene in self.scenes)
        if not count:
            return self, []
        splits = {name: [s.without_ignored() for s in split] for name, split in self.splits.items()}
        note = f"{count} ignored regions are not written, since other tools would learn them."
        return replace(self, splits=splits), [note]

    def whole(self) -> "Dataset":
        """Itself, if every file could be read."""
        if others := len(self.errors[1:]):
            more = f"{others} more files cannot be read: `d2-orient check` lists them"
            raise DataError(f"{self.errors[0]}\n{more}")
        if self.errors:
            raise DataError(self.errors[0])
        return self

    def with_images(self) -> "Dataset":
        """Itself, if it has images."""
        if alone := next(
            (scene for scene in self.scenes if not (scene.has_image or scene.damage)), None
        ):
            raise DataError(f"{alone.image.parent} has no image, and nor has any other label file")
        return self
