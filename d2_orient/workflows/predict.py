"""The ``predict`` command: from images and rasters of any size to polygons."""

import logging
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from detectron2.utils import comm
from rich import get_console
from rich.progress import Progress

from .. import distributed
from ..data.rasters import Bands, Raster, View, open_raster
from ..deploy import load_model
from ..engine.searching import searched
from ..errors import DataError, OrientError
from ..evaluation.drawing import draw_scene
from ..evaluation.scoring import Found
from ..files import overwriting, prepare, safe_name
from ..outputs import Prediction, writer_for
from ..outputs.journal import Journal
from ..outputs.prediction import not_on_a_map
from ..prefetch import ahead
from .inputs import Paths, find_images

logger = logging.getLogger(__name__)


def predict(
    model: str | Path,
    inputs: Paths,
    output: str | Path | None = None,
    *,
    score_threshold: float | None = None,
    preview: str | Path | None = None,
    runtime: str | None = None,
    opts: Sequence[Any] = (),
    overwrite: bool = False,
) -> list[Prediction]:
    """Find the objects in images, rasters or folders of them, and write them to any `output`.

    Args:
        model: a checkpoint or an export.
        output: a ``.geojson``, ``.gpkg`` or ``.csv`` file, or a folder for Task 1 files.
        score_threshold: by default the model's best on validation, or none for Task 1 files.
        preview: a folder for a picture of each scene.
        runtime: for an export, ``openvino`` or ``onnxruntime``.
        opts: KEY, VALUE, KEY, VALUE, ... over the model's config.
        overwrite: replace files that we did not write, or that have changed since.

    Scenes that cannot be read raise one `DataError`. The others are written first, unless the
    output would lose a scene by that. Under ``torchrun`` the processes share the scenes, and only
    the first returns and writes them.
    """
    images = find_images(inputs)
    target = None if output is None else Path(output).expanduser().resolve()
    pictures = _pictures(images, Path(preview).expanduser()) if preview else {}
    _refuse_inputs(images, [target, *pictures.values()])
    with overwriting(overwrite), distributed.joined(gradients=False):
        prepare(*pictures.values())
        cfg, detector, confident = load_model(model, opts, runtime)
        writer = writer_for(target, images, detector.classes) if target else None
        if score_threshold is None:
            score_threshold = 0.0 if writer and writer.keeps_all else confident
        else:
            confident = score_threshold
            detector.search.score_threshold = min(detector.search.score_threshold, confident)
        bands = Bands.from_config(cfg)
        settings = ascii((detector.search, bands, cfg.ORIENT.dump(), runtime))
        journal = Journal(target, Path(cfg.MODEL.WEIGHTS), settings) if target else None
        share = _Share(detector, bands, journal, bool(writer and writer.needs_map))
        for scene in share.run(list(images.items())[comm.get_rank() :: comm.get_world_size()]):
            if picture := pictures.get(scene.image):
                shown = scene.from_score(confident).found
                draw_scene(picture, scene.image, shown, detector.classes)
            share.done.append(scene.from_score(score_threshold))
        shares = comm.gather((share.done, share.failures, share.skipped))
        if not comm.is_main_process():
            return []
    done = {scene.image: scene for scenes, _, _ in shares for scene in scenes}
    predictions = [done[image] for image in images if image in done]
    failures = [message for _, messages, _ in shares for message in messages]
    count = f"{len(failures)} of {len(images)} scenes failed:\n  " * (len(images) > 1)
    failed = count + "\n  ".join(failures)
    if predictions and target and writer and journal:
        if failures and writer.holds_result(target) and not journal.covers_output(done):
            raise DataError(
                f"{failed}\n{target} is left as it was, since it may hold scenes that this run "
                "lacks. Mend those that failed or leave them out, or choose another --output"
            )
        with overwriting(overwrite), journal.replacing_output(done):
            writer.write(target, predictions)
        _log(predictions, sum(skipped for *_, skipped in shares), score_threshold, target)
    if failures:
        raise DataError(failed)
    return predictions


def _pictures(images: dict[Path, str], folder: Path) -> dict[Path, Path]:
    return {image: folder / safe_name(f"{name}.png") for image, name in images.items()}


def _refuse_inputs(images: dict[Path, str], outputs: list[Path | None]) -> None:
    """Not even `overwrite` replaces a scene with what was found in it."""
    if present := {output.resolve() for output in outputs if output and output.exists()}:
        for image in images:
            if image.resolve() in present:
                raise OrientError(f"{image} is an input, so it cannot be an output too")


@dataclass
class _Share:
    """One process's scenes."""

    detector: Any
    bands: Bands
    journal: Journal | None
    needs_map: bool
    done: list[Prediction] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    skipped: int = 0

    def run(self, images: list[tuple[Path, str]]) -> Iterator[Prediction]:
        quiet = not (comm.is_main_process() and get_console().is_terminal)
        waiting: deque[tuple[Raster | None, Path | None]] = deque()  # are being searched

        def opened() -> Iterator[View | Found | DataError]:
            for raster, entry, state in ahead(self._open, [path for path, _ in images]):
                waiting.append((raster, entry))
                yield state

        with Progress(transient=True, disable=quiet) as bar:
            task = bar.add_task("Searching", total=len(images))
            results = searched(self.detector, opened(), lambda share: bar.advance(task, share))
            for number, ((path, name), result) in enumerate(zip(images, results, strict=True), 1):
                raster, entry = waiting.popleft()
                bar.update(task, completed=number)
                if raster is None or isinstance(result, DataError):
                    message = str(result)
                    self.failures.append(message if str(path) in message else f"{path}: {message}")
                    continue
                if isinstance(result, Found):
                    self.skipped += 1
                else:
                    result = Found.of(result)
                    if self.journal and entry:
                        self.journal.put(entry, result)
                if quiet and comm.is_main_process():
                    logger.info("%d/%d %s", number, len(images), name)
                yield Prediction(path, name, result, self.detector.classes, raster.georeference)

    def _open(self, path: Path) -> tuple[Raster | None, Path | None, View | Found | DataError]:
        """A scene, its entry in the journal, and its pixels or any detections in that entry."""
        try:
            raster = open_raster(path)
            if self.needs_map and raster.georeference is None:
                raise not_on_a_map(path)
            entry = self.journal.entry(raster) if self.journal else None
            found = self.journal.get(entry) if self.journal and entry else None
            return raster, entry, self.bands.view(raster) if found is None else found
        except DataError as error:
            return None, None, error


def _log(predictions: list[Prediction], skipped: int, threshold: float, output: Path) -> None:
    counts = Counter(name for scene in predictions for name in scene.classes)
    logger.info(
        "Wrote %d objects%s from %d scenes%s to %s%s",
        counts.total(),
        f" that score {threshold:.3g} or more" if threshold else "",
        len(predictions),
        f" ({skipped} already finished)" if skipped else "",
        output,
        "".join(f"\n  {name}: {count}" for name, count in counts.most_common()),
    )
