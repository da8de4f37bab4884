"""A model that is loaded once, and finds the objects in any number of images."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from .. import geometry
from ..config.loading import Config
from ..data.rasters import Bands, Raster, View
from ..data.rasters.mosaic import Mosaic
from ..data.regions import Regions
from ..data.selection import ClassSelection
from ..deploy import load_model
from ..engine.detecting import detect_scenes
from ..errors import ConfigError, DataError
from ..evaluation.analysis import Thresholds
from ..evaluation.scoring import PolygonDetections
from ..outputs import Prediction
from ..outputs.journal import Journal
from ..outputs.prediction import not_on_a_map
from ..system.prefetch import prefetch
from .inputs import Inputs, Source, sources_in_order


class Outcome(NamedTuple):
    """What the search of one image gave."""

    result: Prediction | DataError  # of all classes, at every score that the evaluator would see
    from_journal: bool = False


class Predictor:
    """``(scene,) = Predictor("model_final.pth")(image)``. Threads may share one.

    Args:
        model: a checkpoint or an export.
        score_threshold: by default each class's best on validation.
        classes: keep only these.
        aoi: a vector file. Only its polygons are searched.
        zones: a vector file. Each object gets the name of the polygon that holds it.
        runtime: for an export, ``openvino`` or ``onnxruntime``.
        config: needed only for a checkpoint that does not describe its model.
        opts: KEY, VALUE, KEY, VALUE, ... over the model's config.
    """

    def __init__(
        self,
        model: str | Path,
        *,
        score_threshold: float | None = None,
        classes: Sequence[str] | str = (),
        aoi: str | Path | None = None,
        zones: str | Path | None = None,
        runtime: str | None = None,
        config: Config | None = None,
        opts: Sequence[Any] = (),
    ) -> None:
        if score_threshold is not None and not 0 <= score_threshold <= 1:
            raise ConfigError(f"the score threshold must be from 0 to 1, not {score_threshold}")
        self.aoi = Regions(aoi, "aoi") if aoi else None
        self.zones = Regions(zones, "zones") if zones else None
        loaded = load_model(model, opts, runtime, config)
        self.cfg, self.model = loaded
        self.class_names = self.model.classes
        self.score_threshold = loaded.threshold if score_threshold is None else score_threshold
        self.class_thresholds = loaded.class_thresholds if score_threshold is None else []
        if score_threshold is not None:
            search = self.model.search
            search.score_threshold = min(search.score_threshold, score_threshold)
        self.bands = Bands.from_config(self.cfg)
        selection = ClassSelection([classes] if isinstance(classes, str) else classes)
        self._kept = np.isin(self.class_names, selection.selected(self.class_names))
        self._lock = threading.Lock()

    def __call__(self, images: Inputs) -> list[Prediction]:
        """The objects in each image: a path, a folder, an RGB array, a PIL image, or a list."""
        predictions = []
        for result, _ in self.search(sources_in_order(images)):
            if isinstance(result, DataError):
                raise result
            predictions.append(self.confident(result))
        return predictions

    def confident(self, scene: Prediction) -> Prediction:
        """Those of the chosen classes that reach their threshold, each object under one class."""
        thresholds = Thresholds(self.score_threshold, self.class_thresholds)
        found = scene.found.take(thresholds.passed(scene.found))
        if len(set(found.classes.tolist())) > 1:
            boxes = geometry.polygons_to_boxes(torch.from_numpy(found.quads))
            found = found.take(
                geometry.under_one_class(boxes, torch.from_numpy(found.classes)).numpy()
            )
        return self.of_chosen_classes(replace(scene, found=found))

    def of_chosen_classes(self, scene: Prediction) -> Prediction:
        """Those of the chosen classes."""
        return replace(scene, found=scene.found.take(self._kept[scene.found.classes]))

    def search(
        self,
        sources: Sequence[Source],
        *,
        journal: Journal | None = None,
        needs_map: bool = False,
        progress: Callable[[float], None] | None = None,
    ) -> Iterator[Outcome]:
        """Each image's outcome, in order. A `journal` keeps them, and supplies those it has."""
        waiting: deque[tuple[Raster | None, Path | None]] = deque()  # are being searched

        def open_one(source: Source) -> tuple[Any, Any, View | PolygonDetections | DataError]:
            try:
                raster = source.open()
                if (needs_map or self.aoi or self.zones) and raster.georeference is None:
                    raise not_on_a_map(source.path)
                entry = journal.entry(raster) if journal else None
                found = journal.get(entry) if journal and entry else None
                return raster, entry, self._view(raster) if found is None else found
            except DataError as error:
                return None, None, error

        def opened() -> Iterator[View | PolygonDetections | DataError]:
            for raster, entry, state in (prefetch if sources[1:] else map)(open_one, sources):
                waiting.append((raster, entry))
                yield state

        results = detect_scenes(self.model, opened(), progress)
        for source in sources:
            with self._lock:
                result = next(results)
            raster, entry = waiting.popleft()
            if raster is None or isinstance(result, DataError):
                message = str(result)
                named = str(source.path) in message
                yield Outcome(DataError(message if named else f"{source.path}: {message}"))
                continue
            if not (known := isinstance(result, PolygonDetections)):
                result = PolygonDetections.of(result)
                if journal and entry:
                    journal.put(entry, result)
            (path, name, held), place = source, raster.georeference
            if self.aoi and place:
                result = result.take(self.aoi.locate(result.quads.mean(1), place) >= 0)
            names, headed = self.class_names, self.model.headed
            scene = Prediction(path, name, result, names, place, held, self.zones, headed)
            yield Outcome(scene, known)

    def _view(self, raster: Raster) -> View:
        area = raster.covered if isinstance(raster, Mosaic) else None
        return replace(self.bands.view(raster), area=self.aoi.area_in(raster) if self.aoi else area)
