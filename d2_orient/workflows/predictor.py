"""A model that is loaded once, and finds the objects in any number of images."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..config.loading import Config
from ..data.rasters import Bands, Raster, View
from ..data.selection import ClassSelection
from ..deploy import load_model
from ..engine.detecting import detect_scenes
from ..errors import ConfigError, DataError
from ..evaluation.scoring import PolygonDetections
from ..outputs import Prediction
from ..outputs.journal import Journal
from ..outputs.prediction import not_on_a_map
from ..system.prefetch import prefetch
from .inputs import Inputs, Source, sources_in_order


class Outcome(NamedTuple):
    """What the search of one image gave."""

    result: Prediction | DataError  # at every score that the evaluator would see
    from_journal: bool = False


class Predictor:
    """``(scene,) = Predictor("model_final.pth")(image)``. Threads may share one.

    Args:
        model: a checkpoint or an export.
        score_threshold: by default the model's best on validation.
        classes: keep only these.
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
        runtime: str | None = None,
        config: Config | None = None,
        opts: Sequence[Any] = (),
    ) -> None:
        if score_threshold is not None and not 0 <= score_threshold <= 1:
            raise ConfigError(f"the score threshold must be from 0 to 1, not {score_threshold}")
        loaded = load_model(model, opts, runtime, config)
        self.cfg, self.model = loaded
        self.class_names = self.model.classes
        self.score_threshold = loaded.threshold if score_threshold is None else score_threshold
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
            predictions.append(result.from_score(self.score_threshold))
        return predictions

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
                if needs_map and raster.georeference is None:
                    raise not_on_a_map(source.path)
                entry = journal.entry(raster) if journal and not source.in_memory else None
                found = journal.get(entry) if journal and entry else None
                return raster, entry, self.bands.view(raster) if found is None else found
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
            found = result.take(self._kept[result.classes])
            path, name, in_memory = source
            place = raster.georeference
            yield Outcome(Prediction(path, name, found, self.class_names, place, in_memory), known)
