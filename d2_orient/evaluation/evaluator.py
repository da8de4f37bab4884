"""Detectron2's `DatasetEvaluator` over our scoring."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

from .. import geometry
from ..data.catalog import classes_of
from ..data.splits import labelled_scenes
from ..errors import DataError
from .drawing import draw_sheet
from .scoring import METRICS, Found, score

logger = logging.getLogger(__name__)


class RotatedDetectionEvaluator(DatasetEvaluator):
    """Scores `RotatedBoxes` on whole images against the original quadrilaterals, as DOTA does."""

    def __init__(
        self, dataset_name: str, output_dir: str | Path | None = None, classes: Sequence[str] = ()
    ) -> None:
        """`classes` are the model's, if its list differs from the data set's.

        With an `output_dir`, ``scores.json`` and ``detections.png`` are written there.
        """
        self.name = dataset_name
        self.classes = tuple(classes) or classes_of(dataset_name)
        self.scenes = labelled_scenes([dataset_name], self.classes)
        if not self.scenes:
            raise DataError(f"{dataset_name} has no labelled image to score against")
        self.output_dir = output_dir
        self.found: dict[str, Found] = {}

    def reset(self) -> None:
        """Forget all detections."""
        self.found = {}

    def process(self, inputs: list[dict[str, Any]], outputs: list[dict[str, Any]]) -> None:
        """Keep the detections of each input, which its ``file_name`` identifies."""
        for sample, output in zip(inputs, outputs, strict=True):
            instances = output["instances"].to("cpu")
            quads = geometry.boxes_to_polygons(instances.pred_boxes.tensor.double())
            columns = quads, instances.scores.double(), instances.pred_classes
            self.found[str(Path(sample["file_name"]))] = Found(
                *(c.detach().numpy() for c in columns)
            )

    def evaluate(self) -> dict[str, dict[str, float]]:
        """``{"bbox": {metric: percent}}``, with ``metric-class`` for each class."""
        shares = comm.gather(self.found)
        if not comm.is_main_process():
            return {}
        found = {image: detections for share in shares for image, detections in share.items()}
        if strangers := set(found) - {str(scene.image) for scene in self.scenes}:
            raise DataError(f"{min(strangers)} is not a labelled image of {self.name}")
        if missing := len(self.scenes) - len(found):
            logger.warning("%d images were not processed: their objects count as missed", missing)
        scores = score(self.scenes, found, self.classes)
        logger.info(_table(self.name, scores))
        if self.output_dir is not None:
            folder = Path(self.output_dir)
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "scores.json").write_text(json.dumps(scores, indent=2))
            draw_sheet(folder / "detections.png", self.scenes, found, self.classes)
            logger.info("Scores and a picture of the detections are in %s", folder)
        results = {key: scores.get(key, float("nan")) for key in METRICS}
        for name, row in scores["classes"].items():
            results |= {f"{key}-{name}": value for key, value in row.items()}
        return {"bbox": results}


def _table(name: str, scores: dict[str, Any]) -> str:
    title = (
        f"{name}: {scores['images']} images, {scores['objects']} objects scored, "
        f"{scores['difficult']} difficult ones not counted"
    )
    if not scores["classes"]:
        return title
    rows = [*scores["classes"].items(), ("mean", scores)]
    width = max(len(label) for label, _ in rows)
    lines = [" " * width + "".join(f"{key:>15}" for key in METRICS)]
    lines += [
        f"{label:<{width}}" + "".join(f"{row[key]:15.2f}" for key in METRICS) for label, row in rows
    ]
    return "\n".join([title, *lines])
