"""Data sets in Detectron2's ``DatasetCatalog`` and ``MetadataCatalog``."""

import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog

from ..errors import DataError
from .formats import dota, hrsc, read_dataset, survey_dataset, ucas_aod
from .formats.folders import Folder
from .formats.listing import Options
from .records import Dataset, Record, Scene
from .selection import ClassSelection
from .summary import log_summary


def register_dataset(
    name: str,
    path: str | Path,
    classes: Sequence[str] | str = (),
    *,
    level: int = 1,
    class_field: str = "",
) -> list[str]:
    """Register each split of a labelled folder as ``<name>_<split>``, and return those names.

    The format is recognised from the folder. `classes` fixes the class list and its order.
    `level` is HRSC2016's, from 1 to 3, and `class_field` the attribute of GIS labels to read.
    Registering a name again replaces it.
    """
    classes = [classes] if isinstance(classes, str) else classes
    dataset = read_dataset(path, classes, Options(level, class_field)).with_images()
    log_summary(dataset, path)
    splits = {f"{name}_{split}": scenes for split, scenes in dataset.splits.items()}
    for split, scenes in splits.items():
        register_scenes(split, scenes, dataset.classes)
    return list(splits)


def register_scenes(name: str, scenes: list[Scene], classes: Sequence[str]) -> None:
    """Register scenes that are already in memory."""
    _register(name, _Records(lambda: scenes, classes), classes)


def register_part(name: str, whole: str, has: Callable[[Path], bool]) -> None:
    """Register those images of the data set `whole` that it `has`."""
    entry, classes = DatasetCatalog[whole], classes_of(whole)
    if isinstance(entry, _Records):
        register_scenes(name, [scene for scene in entry.scenes() if has(scene.image)], classes)
    else:  # the user's records may hold more than a scene does
        _register(name, lambda: [r for r in entry() if has(Path(r["file_name"]))], classes)


class _Records:
    """A ``DatasetCatalog`` entry that lets our own code skip the detour through dicts."""

    def __init__(self, scenes: Callable[[], list[Scene]], classes: Sequence[str]) -> None:
        self.scenes = scenes
        self.classes = tuple(classes)

    def __call__(self) -> list[Record]:
        return [scene.to_record(self.classes) for scene in self.scenes()]


def _register(name: str, records: Callable[[], list[Record]], classes: Sequence[str]) -> None:
    for catalog in DatasetCatalog, MetadataCatalog:
        if name in catalog:
            catalog.remove(name)
    DatasetCatalog.register(name, records)
    MetadataCatalog.get(name).set(thing_classes=list(classes))


def scenes_of(name: str) -> list[Scene]:
    """The scenes of any registered data set of rotated boxes."""
    count = len(classes_of(name))
    if isinstance(entry := DatasetCatalog[name], _Records):
        return entry.scenes()
    scenes = [Scene.from_record(record) for record in entry()]
    for scene in scenes:
        if ((scene.classes < 0) | (scene.classes >= count)).any():
            raise DataError(f"{name}: {scene.image} has a category_id outside 0 to {count - 1}")
    return scenes


def classes_of(name: str) -> tuple[str, ...]:
    """The class names of a registered data set."""
    if name not in DatasetCatalog:
        raise DataError(f"no data set is registered as {name!r}: use --data or register_dataset")
    classes = MetadataCatalog.get(name).get("thing_classes")
    if classes is None:
        raise DataError(f"{name} needs thing_classes in its MetadataCatalog entry")
    return (classes,) if isinstance(classes, str) else tuple(classes)


def model_classes(cfg: CfgNode) -> tuple[str, ...]:
    """``ORIENT.CLASSES``, or else the selected ones of ``DATASETS.TRAIN`` as they appear."""
    if cfg.ORIENT.CLASSES:
        return tuple(cfg.ORIENT.CLASSES)
    labels = (label for name in cfg.DATASETS.TRAIN for label in classes_of(name))
    return ClassSelection.from_config(cfg).selected(labels)


def classes_by_file(names: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """The classes for each image of those data sets whose records do not carry them."""
    foreign = [
        n for n in names if n in DatasetCatalog and not isinstance(DatasetCatalog[n], _Records)
    ]
    return {
        str(record["file_name"]): classes
        for name, classes in zip(foreign, map(classes_of, foreign), strict=True)
        for record in DatasetCatalog.get(name)
    }


@functools.cache
def _read_built_in(root: Path, module: ModuleType, version: str | None) -> Dataset:
    if not (root.is_dir() and module.recognises(Folder(root))):
        raise DataError(
            f"{module.NAME} was expected in {root}, as {module.LAYOUT}. Put it there, set "
            "DETECTRON2_DATASETS to the folder that holds it, or name your own with --data."
        )
    dataset = survey_dataset(root, (), Options(version=version), formats=[module])
    dataset = dataset.whole().with_images()
    log_summary(dataset, root)
    return dataset


def _built_in_scenes(
    split: str, folder: str, module: ModuleType, version: str | None = None
) -> list[Scene]:
    root = Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).expanduser().resolve() / folder
    splits = _read_built_in(root, module, version).splits
    if split in splits:
        return splits[split]
    # HRSC2016's Train folder is its trainval split.
    if split == "trainval" and "train" in splits and ("val" in splits or module is hrsc):
        return splits["train"] + splits.get("val", [])
    raise DataError(f"{root} has no {split} split, only {', '.join(splits)}")


def register_built_in() -> None:
    """Register the three benchmarks. Nothing is read until one is used."""
    benchmarks: list[tuple[Any, ...]] = [
        ("dota_v1", dota.CLASSES["1.0"], "dota", dota, "1.0"),
        ("dota_v1_5", dota.CLASSES["1.5"], "dota", dota, "1.5"),
        ("dota_v2", dota.CLASSES["2.0"], "dota", dota, "2.0"),
        ("hrsc2016", hrsc.CLASSES, "hrsc2016", hrsc),
        ("ucas_aod", ucas_aod.CLASSES, "ucas_aod", ucas_aod),
    ]
    for name, classes, *source in benchmarks:
        for split in "train", "val", "trainval", "test":
            scenes = functools.partial(_built_in_scenes, split, *source)
            _register(f"{name}_{split}", _Records(scenes, classes), classes)
