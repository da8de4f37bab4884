"""COCO's list of results, with each object's corners as its polygon."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..files import write_output
from .prediction import Prediction


def write(path: Path, predictions: Sequence[Prediction]) -> None:
    """Categories count from 1. An image's id is its name's number, or else its name."""
    numbers = {int(scene.image.stem) for scene in predictions if scene.image.stem.isdecimal()}
    results = []
    for scene in predictions:
        quads, scores, classes = scene.found
        boxes = np.hstack([quads.min(1), np.ptp(quads, axis=1)]).round(3)
        image = int(scene.image.stem) if len(numbers) == len(predictions) else scene.name
        columns = classes + 1, scores.round(6), boxes, quads.reshape(-1, 1, 8).round(3)
        for index, row in enumerate(zip(*(column.tolist() for column in columns), strict=True)):
            result = dict(zip(("category_id", "score", "bbox", "segmentation"), row, strict=True))
            names = {"category_name": scene.class_names[classes[index]], "file_name": scene.name}
            zone = {"zone": scene.zones[index]} if scene.regions else {}
            results.append({"image_id": image} | result | names | zone)
    write_output(path, json.dumps(results).encode())
