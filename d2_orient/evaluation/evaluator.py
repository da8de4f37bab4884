"""Detectron2's `DatasetEvaluator` over our scoring."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

from ..data.catalog import classes_of
from ..data.selection import ALL_CLASSES, ClassMatch, ClassSelection
from ..data.splits import labelled_scenes
from ..errors import DataError
from ..files import prepare, write_json
from .analysis import Thresholds, best_thresholds
from .drawing import draw_sheet
from .report import write_report
from .scoring import METRICS, Matches, PolygonDetections, describe, score

logger = logging.getLogger(__name__)

RESULT_FILES = ("scores.json", "report.html", "detections.png")


class RotatedDetectionEvaluator(DatasetEvaluator):
    """Scores `RotatedBoxes` on whole images against the original quadrilaterals, as DOTA does."""

    def __init__(
        self,
        dataset_name: str,
        output_dir: str | Path | None = None,
        classes: Sequence[str] = (),
        selection: ClassSelection = ALL_CLASSES,
    ) -> None:
        """`classes` are the model's. They are needed only for outputs without ``class_names``.

        With an `output_dir`, ``scores.json``, ``detections.png`` and ``report.html`` go there.
        """
        self.name = dataset_name
        self.classes = tuple(classes) or selection.selected(classes_of(dataset_name))
        self.scenes = labelled_scenes([dataset_name], self.classes, selection)
        if not self.scenes:
            raise DataError(f"{dataset_name} has no labelled image to score against")
        self.output_dir = output_dir
        if output_dir is not None:
            prepare(*(Path(output_dir, name) for name in RESULT_FILES))
        self.found: dict[str, PolygonDetections] = {}
        self.unreadable: list[str] = []  # the errors of images that could not be processed
        self.thresholds: Thresholds | None = None  # after `evaluate`

    def reset(self) -> None:
        """Forget all detections."""
        self.found, self.unreadable = {}, []

    def process(self, inputs: list[dict[str, Any]], outputs: list[dict[str, Any]]) -> None:
        """Keep the detections of each input, which its ``file_name`` identifies."""
        for sample, output in zip(inputs, outputs, strict=True):
            found = PolygonDetections.of(output["instances"])
            if (names := output.get("class_names", self.classes)) != self.classes:
                classes = ClassMatch(names, self.classes).positions[found.classes]
                found = found._replace(classes=classes).take(classes >= 0)
            self.found[str(Path(sample["file_name"]))] = found

    def evaluate(self) -> dict[str, dict[str, float]]:
        """``{"bbox": {metric: percent}}``, with ``metric-class`` for each class."""
        shares = comm.gather((self.found, self.unreadable))
        if not comm.is_main_process():
            return {}
        found = {image: detections for share, _ in shares for image, detections in share.items()}
        if strangers := set(found) - {str(scene.image) for scene in self.scenes}:
            raise DataError(f"{min(strangers)} is not a labelled image of {self.name}")
        unreadable = sorted(message for _, messages in shares for message in messages)
        for message in unreadable:
            logger.warning("%s", message)
        if missing := len(self.scenes) - len(found):
            logger.warning("%d images were not processed: their objects count as missed", missing)
        matches = Matches(self.scenes, found, self.classes)
        scores, self.thresholds = score(matches), best_thresholds(matches)
        scores["unreadable"] = unreadable
        logger.info("%s", describe(self.name, scores))
        if self.output_dir is not None:
            folder = Path(self.output_dir)
            if unreadable and _holds_fuller_scores(folder, unreadable):
                logger.warning("The earlier scores in %s cover more images, so they stay", folder)
                folder /= "partial"
            scores_file, report, picture = (folder / name for name in RESULT_FILES)
            write_json(scores_file, scores)
            write_report(report, self.name, {"": (matches, scores)})
            if shown := [scene for scene in self.scenes if str(scene.image) in found]:
                headed = list(map(self.classes.index, scores.get("heading", ())))
                draw_sheet(picture, shown, found, self.classes, self.thresholds, headed)
            logger.info("Scores, a report and a picture of the detections are in %s", folder)
        results = {key: scores.get(key, float("nan")) for key in METRICS}
        for name, row in scores["classes"].items():
            results |= {f"{key}-{name}": value for key, value in row.items()}
        return {"bbox": results}


def _holds_fuller_scores(folder: Path, unreadable: list[str]) -> bool:
    """Whether the scores in `folder` cover an image that has become unreadable since."""
    try:
        earlier = json.loads((folder / RESULT_FILES[0]).read_bytes())["unreadable"]
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return False
    return not set(unreadable) <= set(earlier)
