"""The ``predict`` command: from images and rasters of any size to files of polygons."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from detectron2.utils import comm
from rich import get_console
from rich.progress import Progress

from ..config.loading import Config
from ..data.rasters.mosaic import Mosaic
from ..data.summary import table
from ..errors import DataError, OrientError
from ..evaluation.drawing import save_picture
from ..files import overwriting, prepare, safe_name
from ..outputs import Prediction, Writer, label_writer, writer_for
from ..outputs.journal import Journal
from ..outputs.table import write_counts, zone_counts
from ..system import distributed
from .inputs import Inputs, Source, distinct_sources
from .mosaics import as_mosaics, tiles_of
from .predictor import Outcome, Predictor

logger = logging.getLogger(__name__)

_last_loaded: dict[str, Predictor] = {}  # at most one, by all that it was made from


def predict(
    model: str | Path,
    inputs: Inputs,
    output: str | Path | None = None,
    *,
    score_threshold: float | None = None,
    preview: str | Path | None = None,
    classes: Sequence[str] | str = (),
    aoi: str | Path | None = None,
    zones: str | Path | None = None,
    to: str | None = None,
    runtime: str | None = None,
    config: Config | None = None,
    opts: Sequence[Any] = (),
    overwrite: bool = False,
) -> list[Prediction]:
    """Find the objects in images, rasters or folders of them, and write them to any `output`.

    It takes the arguments of `Predictor`, and keeps the last one that it made for the next call.
    The tiles of a mosaic are searched as one scene, and each object is given to one of them.

    Args:
        output: a map file, a table, COCO's results or a folder for Task 1 files.
        score_threshold: by default each class's best on validation, or none for files to score.
        preview: a folder for a picture of each scene.
        to: a label format, in which to write a data set into the folder `output`.
        overwrite: replace files that we did not write, or that have changed since.

    Scenes that cannot be read raise one `DataError`. The others are written first, unless the
    output would lose a scene by that. Under ``torchrun`` the processes share the scenes, and only
    the first returns and writes them.
    """
    sources = distinct_sources(inputs)
    images = {source.path: source.name for source in sources}
    target = None if output is None else Path(output).expanduser().resolve()
    if to and not target:
        raise OrientError("labels need a folder as their output")
    pictures = _pictures(images, Path(preview).expanduser()) if preview else {}
    counts = target.with_name(f"{target.stem}_counts.csv") if target and zones else None
    regions = [Path(file).expanduser() for file in (aoi, zones) if file]
    _refuse_inputs([*images, *regions], [target, *pictures.values()])
    with overwriting(overwrite), distributed.joined(gradients=False):
        prepare(counts, *pictures.values())
        options = {"score_threshold": score_threshold, "classes": classes, "runtime": runtime}
        predictor = _predictor(model, **options, aoi=aoi, zones=zones, config=config, opts=opts)
        writer = _writer(predictor, target, images, to)
        journal = _journal(predictor, target, runtime) if target else None
        if not (writer and writer.by_image):
            sources = as_mosaics(sources)
        share = _Share(predictor, writer, journal, pictures, images, score_threshold)
        share.search(sources[comm.get_rank() :: comm.get_world_size()])
        shares = comm.gather((share.done, share.failures, share.skipped))
        if not comm.is_main_process():
            return []
    done = {scene.image: scene for scenes, _, _ in shares for scene in scenes}
    predictions = [done[image] for image in images if image in done]
    failures = [message for _, messages, _ in shares for message in messages]
    count = f"{len(failures)} of {len(images)} scenes failed:\n  " * (len(images) > 1)
    failed = count + "\n  ".join(failures)
    areas = (predictor.aoi.area_in(scene.open()) for scene in predictions if predictor.aoi)
    if aoi and not (failures or any(predictions) or any(area.size for area in areas)):
        raise DataError(f"{aoi} lies outside every image")
    if predictions and target and writer and journal:
        if failures and writer.holds_result(target) and not journal.covers_output(done):
            raise DataError(
                f"{failed}\n{target} is left as it was, since it may hold scenes that this run "
                "lacks. Mend those that failed or leave them out, or choose another --output"
            )
        with overwriting(overwrite), journal.replacing_output(done):
            writer.write(target, predictions)
            _log(predictions, sum(skipped for *_, skipped in shares), share.rule, target)
            if counts and predictor.zones:
                sure = list(map(predictor.confident, predictions))
                write_counts(counts, rows := zone_counts(sure, predictor.zones.names))
                logger.info("%s\nThese counts are in %s", table(rows), counts)
    if failures:
        raise DataError(failed)
    return predictions


def _writer(
    predictor: Predictor, target: Path | None, images: dict[Path, str], to: str | None
) -> Writer | None:
    if target and to:
        return label_writer(target, images, to, predictor.aoi)
    return writer_for(target, images, predictor.class_names) if target else None


def _journal(predictor: Predictor, target: Path, runtime: str | None) -> Journal:
    aoi = predictor.aoi and (predictor.aoi.crs, [shape.wkb for shape in predictor.aoi.shapes])
    settings = predictor.model.search, predictor.bands, predictor.cfg.ORIENT.dump(), runtime, aoi
    return Journal(target, Path(predictor.cfg.MODEL.WEIGHTS), ascii(settings))


@dataclass
class _Share:
    """One process's scenes."""

    predictor: Predictor
    writer: Writer | None
    journal: Journal | None
    pictures: dict[Path, Path]
    names: dict[Path, str]
    threshold: float | None  # the user's
    done: list[Prediction] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    skipped: int = 0

    @property
    def rule(self) -> str:
        """Which objects are kept, in words."""
        if self.threshold is None and self.writer and self.writer.keeps_all:
            return ""
        if any(self.predictor.class_thresholds):
            return " that reach their class's threshold"
        return f" that score {self.predictor.score_threshold:.3g} or more"

    def search(self, sources: list[Source]) -> None:
        """A mosaic with a tile that cannot be read is searched again without it."""
        needs_map, again = bool(self.writer and self.writer.needs_map), []
        outcomes = _with_progress(self.predictor, sources, self.journal, needs_map)
        for source, (scene, known) in zip(sources, outcomes, strict=True):
            if not isinstance(scene, DataError):
                self._keep(scene, known)
                continue
            paths = (
                [t.path for t in source.raster.tiles] if isinstance(source.raster, Mosaic) else []
            )
            sound = [
                Source(path, self.names[path]) for path in paths if str(path) not in str(scene)
            ]
            again += as_mosaics(sound) if len(sound) < len(paths) else []
            self.failures.append(str(scene))
        if again:
            self.search(again)

    def _keep(self, scene: Prediction, known: bool) -> None:
        scenes = tiles_of(self.predictor.confident(scene), self.names)
        for own in (own for own in scenes if own.image in self.pictures):
            save_picture(self.pictures[own.image], own.plot())
        if self.writer and self.writer.keeps_all:
            scenes = [self.predictor.of_chosen_classes(scene.from_score(self.threshold or 0))]
        self.done += scenes
        self.skipped += known * len(scenes)


def _pictures(images: dict[Path, str], folder: Path) -> dict[Path, Path]:
    return {image: folder / safe_name(f"{name}.png") for image, name in images.items()}


def _refuse_inputs(images: list[Path], outputs: list[Path | None]) -> None:
    """Not even `overwrite` replaces a scene with what was found in it."""
    if present := {output.resolve() for output in outputs if output and output.exists()}:
        for image in images:
            if image.resolve() in present:
                raise OrientError(f"{image} is an input, so it cannot be an output too")


def _predictor(model: str | Path, **options: Any) -> Predictor:
    """The last call's, if the file and the options are the same."""
    path = Path(model).expanduser().resolve()
    if any(options[key] is not None for key in ("config", "aoi", "zones")) or not path.is_file():
        return Predictor(model, **options)
    status = path.stat()
    key = ascii((path, status.st_size, status.st_ctime_ns, options, torch.get_num_threads()))
    if (predictor := _last_loaded.get(key)) is None:
        _last_loaded.clear()
        predictor = _last_loaded[key] = Predictor(path, **options)
    return predictor


def _with_progress(
    predictor: Predictor, sources: list[Source], journal: Journal | None, needs_map: bool
) -> Iterator[Outcome]:
    quiet = not (comm.is_main_process() and get_console().is_terminal)
    with Progress(transient=True, disable=quiet) as bar:
        task = bar.add_task("Searching", total=len(sources))
        outcomes = predictor.search(
            sources, journal=journal, needs_map=needs_map, progress=lambda x: bar.advance(task, x)
        )
        for number, outcome in enumerate(outcomes, 1):
            bar.update(task, completed=number)
            if quiet and comm.is_main_process() and isinstance(outcome.result, Prediction):
                logger.info("%d/%d %s", number, len(sources), outcome.result.name)
            yield outcome


def _log(predictions: list[Prediction], skipped: int, rule: str, output: Path) -> None:
    counts = Counter(name for scene in predictions for name in scene.classes)
    logger.info(
        "Wrote %d objects%s from %d scenes%s to %s%s",
        counts.total(),
        rule,
        len(predictions),
        f" ({skipped} already finished)" if skipped else "",
        output,
        "".join(f"\n  {name}: {count}" for name, count in counts.most_common()),
    )
