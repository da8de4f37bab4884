"""The ``predict`` command: from images and rasters of any size to files of polygons."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from detectron2.utils import comm
from rich import get_console
from rich.progress import Progress

from ..config.loading import Config
from ..errors import DataError, OrientError
from ..evaluation.drawing import save_picture
from ..files import overwriting, prepare, safe_name
from ..outputs import Prediction, writer_for
from ..outputs.journal import Journal
from ..system import distributed
from .inputs import Inputs, Source, distinct_sources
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
    runtime: str | None = None,
    config: Config | None = None,
    opts: Sequence[Any] = (),
    overwrite: bool = False,
) -> list[Prediction]:
    """Find the objects in images, rasters or folders of them, and write them to any `output`.

    It takes the arguments of `Predictor`, and keeps the last one that it made for the next call.

    Args:
        output: a ``.geojson``, ``.gpkg`` or ``.csv`` file, or a folder for Task 1 files.
        score_threshold: by default the model's best on validation, or none for Task 1 files.
        preview: a folder for a picture of each scene.
        overwrite: replace files that we did not write, or that have changed since.

    Scenes that cannot be read raise one `DataError`. The others are written first, unless the
    output would lose a scene by that. Under ``torchrun`` the processes share the scenes, and only
    the first returns and writes them.
    """
    sources = distinct_sources(inputs)
    images = {source.path: source.name for source in sources}
    target = None if output is None else Path(output).expanduser().resolve()
    pictures = _pictures(images, Path(preview).expanduser()) if preview else {}
    _refuse_inputs(images, [target, *pictures.values()])
    with overwriting(overwrite), distributed.joined(gradients=False):
        prepare(*pictures.values())
        options = {"score_threshold": score_threshold, "classes": classes, "runtime": runtime}
        predictor = _predictor(model, **options, config=config, opts=opts)
        cfg, confident = predictor.cfg, predictor.score_threshold
        writer = writer_for(target, images, predictor.class_names) if target else None
        if score_threshold is None:
            score_threshold = 0.0 if writer and writer.keeps_all else confident
        settings = ascii((predictor.model.search, predictor.bands, cfg.ORIENT.dump(), runtime))
        journal = Journal(target, Path(cfg.MODEL.WEIGHTS), settings) if target else None
        own = sources[comm.get_rank() :: comm.get_world_size()]
        finished, errors, skipped = [], [], 0
        for scene, known in _with_progress(
            predictor, own, journal, bool(writer and writer.needs_map)
        ):
            if isinstance(scene, DataError):
                errors.append(str(scene))
                continue
            if picture := pictures.get(scene.image):
                save_picture(picture, scene.from_score(confident).plot())
            finished.append(scene.from_score(score_threshold))
            skipped += known
        shares = comm.gather((finished, errors, skipped))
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


def _predictor(model: str | Path, **options: Any) -> Predictor:
    """The last call's, if the file and the options are the same."""
    path = Path(model).expanduser().resolve()
    if options["config"] is not None or not path.is_file():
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
