"""The ``predict`` command: from images and rasters of any size to polygons."""

import logging
import os
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from detectron2.utils import comm
from rich import get_console
from rich.progress import Progress

from .. import distributed
from ..data.formats.folders import Folder
from ..data.rasters import IMAGE_SUFFIXES, Bands, Raster, View, open_raster
from ..deploy import load_model
from ..engine.searching import searched
from ..errors import DataError
from ..evaluation.drawing import draw_scene
from ..evaluation.scoring import Found
from ..files import remove_leftovers, safe_name
from ..outputs import Prediction, writer_for
from ..outputs.journal import Journal
from ..outputs.prediction import not_on_a_map
from ..prefetch import ahead

logger = logging.getLogger(__name__)

Paths = str | Path | Sequence[str | Path]


def predict(
    model: str | Path,
    inputs: Paths,
    output: str | Path | None = None,
    *,
    score_threshold: float | None = None,
    preview: str | Path | None = None,
    runtime: str | None = None,
    opts: Sequence[Any] = (),
) -> list[Prediction]:
    """Find the objects in images, rasters or folders of them, and write them to any `output`.

    Args:
        model: a checkpoint or an export.
        output: a ``.geojson``, ``.gpkg`` or ``.csv`` file, or a folder for Task 1 files.
        score_threshold: by default the model's best on validation, or none for Task 1 files.
        preview: a folder for a picture of each scene.
        runtime: for an export, ``openvino`` or ``onnxruntime``.
        opts: KEY, VALUE, KEY, VALUE, ... over the model's config.

    Scenes that cannot be read raise one `DataError`, after the others have been written. Under
    ``torchrun`` the processes share the scenes, and only the first returns and writes them.
    """
    images = _images(inputs, preview)
    with distributed.joined(gradients=False):
        cfg, detector, confident = load_model(model, opts, runtime)
        target = None if output is None else Path(output).expanduser().resolve()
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
            if preview:
                picture = Path(preview, safe_name(f"{scene.name}.png"))
                draw_scene(
                    picture, scene.image, scene.from_score(confident).found, detector.classes
                )
            share.done.append(scene.from_score(score_threshold))
        shares = comm.gather((share.done, share.failures, share.skipped))
        if not comm.is_main_process():
            return []
    done = {scene.image: scene for scenes, _, _ in shares for scene in scenes}
    predictions = [done[image] for image in images if image in done]
    if predictions and target and writer and journal:
        writer.write(target, predictions)
        journal.forget_other_models()
        remove_leftovers(target.parent, target.name)
        remove_leftovers(journal.folder)
        _log(predictions, sum(skipped for *_, skipped in shares), score_threshold, target)
    if failures := [message for _, messages, _ in shares for message in messages]:
        count = f"{len(failures)} of {len(images)} scenes failed:\n  " * (len(images) > 1)
        raise DataError(count + "\n  ".join(failures))
    return predictions


def _images(inputs: Paths, preview: str | Path | None) -> dict[Path, str]:
    """Each image once, with its file name or, where those repeat, enough of its path."""
    paths: list[Path] = []
    for given in [inputs] if isinstance(inputs, str | Path) else inputs:
        path = Path(os.path.normpath(Path(given).expanduser().absolute()))
        if path.is_dir():
            own = (image for image in Folder(path).images() if not _is_preview(image, preview))
            if not (found := list(own)):
                raise DataError(f"{given} holds no image")
        paths += found if path.is_dir() else [path]
    paths = list(dict.fromkeys(paths))
    if len({path.name for path in paths}) == len(paths):
        return {path: path.name for path in paths}
    common = os.path.commonpath(paths)
    return {path: path.relative_to(common).as_posix() for path in paths}


def _is_preview(image: Path, preview: str | Path | None) -> bool:
    """An earlier run may have drawn ``scene.tif.png`` into a folder among the inputs."""
    named_so = image.suffix == ".png" and Path(image.stem).suffix.lower() in IMAGE_SUFFIXES
    return named_so and preview is not None and image.parent.resolve() == Path(preview).resolve()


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
        rasters: deque[Raster | None] = deque()  # of the scenes that are being searched

        def opened() -> Iterator[View | Found | DataError]:
            for raster, state in ahead(self._open, [path for path, _ in images]):
                rasters.append(raster)
                yield state

        with Progress(transient=True, disable=quiet) as bar:
            task = bar.add_task("Searching", total=len(images))
            results = searched(self.detector, opened(), lambda share: bar.advance(task, share))
            for number, ((path, name), result) in enumerate(zip(images, results, strict=True), 1):
                raster = rasters.popleft()
                bar.update(task, completed=number)
                if raster is None or isinstance(result, DataError):
                    message = str(result)
                    self.failures.append(message if str(path) in message else f"{path}: {message}")
                    continue
                if isinstance(result, Found):
                    self.skipped += 1
                else:
                    result = Found.of(result)
                    if self.journal:
                        self.journal.put(raster, result)
                if quiet and comm.is_main_process():
                    logger.info("%d/%d %s", number, len(images), name)
                yield Prediction(path, name, result, self.detector.classes, raster.georeference)

    def _open(self, path: Path) -> tuple[Raster | None, View | Found | DataError]:
        """A scene, with its pixels or, if it is finished already, its detections."""
        try:
            raster = open_raster(path)
            if self.needs_map and raster.georeference is None:
                raise not_on_a_map(path)
            found = self.journal.get(raster) if self.journal else None
            return raster, self.bands.view(raster) if found is None else found
        except DataError as error:
            return None, error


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
