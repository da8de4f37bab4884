"""From any format's listing to checked scenes with one class list."""

import difflib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch

from ... import geometry
from ...errors import DataError, ImageError
from ..rasters import open_raster
from ..rasters.picture import turned_upright
from ..records import Dataset, Problem, Scene
from .folders import name_key
from .listing import Entry, Label, Listing
from .outlines import quads_of, untangled
from .parsing import place

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def assemble(
    format_name: str, listing: Listing, classes: Sequence[str] = (), need_images: bool = True
) -> Dataset:
    """Index the classes, repair what can be repaired and note what is wrong.

    Labels without an image are left out if `need_images`, unless the folder has no image at all.
    """
    dataset = Dataset(format_name, (), {}, list(listing.problems), list(listing.errors))
    splits = _usable(listing, need_images, dataset.problems)
    entries = list({id(entry): entry for split in splits.values() for entry in split}.values())
    used = Counter(label.name for e in entries for label in e.sheet.labels if label.outline)
    commonest = _distinct(name for name, _ in used.most_common())
    dataset.classes = _distinct(classes or listing.classes or sorted(commonest, key=_class_key))
    index = {_class_key(name): position for position, name in enumerate(dataset.classes)}
    lookup = {name: index.get(_class_key(name)) for name in used}
    drafts = {}
    for entry in entries:
        try:
            drafts[id(entry)] = _Draft(entry, lookup, dataset)
        except DataError as error:
            dataset.errors.append(str(error))
    _fill_in(list(drafts.values()), dataset.problems)
    for name, split in splits.items():
        dataset.splits[name] = [drafts[id(entry)].scene for entry in split if id(entry) in drafts]
        _name_apart(dataset.splits[name])
    dataset.problems = list(dict.fromkeys(dataset.problems))
    return dataset


def _usable(listing: Listing, need_images: bool, problems: list[Problem]) -> dict[str, list[Entry]]:
    """Each split's entries, less those that lack a label file or an image that they should have."""
    need_images &= any(entry.image for split in listing.splits.values() for entry in split)
    splits: dict[str, list[Entry]] = {}
    for name, entries in listing.splits.items():
        labelled, splits[name] = any(entry.source for entry in entries), []
        for entry in entries:
            if entry.image and labelled and not entry.source:
                problems.append(Problem("image without labels, left out", entry.image))
            elif entry.source and need_images and not entry.image:
                item = "" if entry.name == entry.source.stem else entry.name
                kind = "labels without an image, left out"
                problems.append(Problem(kind, entry.source, None, item))
            else:
                splits[name].append(entry)
    return splits


def _class_key(name: str) -> str:
    return name_key(" ".join(name.split()))


def _distinct(names: Iterable[str]) -> tuple[str, ...]:
    """Of names that differ only in case or spacing, the first stands for all."""
    spellings: dict[str, str] = {}
    for name in names:
        spellings.setdefault(_class_key(name), _CONTROL.sub("?", " ".join(name.split())))
    return tuple(spellings.values())


class _Draft:
    """A scene whose quadrilaterals are still to be made, together with those of all the others."""

    def __init__(self, entry: Entry, lookup: dict[str, int | None], dataset: Dataset) -> None:
        self.source = source = entry.source or entry.image or Path()
        self.labels = [label for label in entry.sheet.labels if label.outline]
        dataset.problems += [
            _problem("shape that is no box or polygon, left out", source, label)
            for label in entry.sheet.labels
            if not label.outline
        ]
        for label in self.labels:
            if lookup[label.name] is None or not label.name.strip():
                raise _bad_class(label, source, dataset.classes)
        if entry.sheet.in_shares and not entry.image:
            raise DataError(f"{source}: its coordinates are shares of an image that is not there")
        try:
            raster, damage = open_raster(entry.image) if entry.image else None, ""
        except ImageError as error:
            raster, damage = None, str(error)
        size = (raster.width, raster.height) if raster else (0, 0)
        self.scales = size if raster and entry.sheet.in_shares else (1, 1)
        self.as_stored = None  # the raster, if the labels were drawn with its EXIF turn ignored
        if raster and (stated := entry.sheet.size):
            stored = size[::-1] if raster.orientation > 4 else size
            if (
                raster.orientation > 1
                and stated == stored
                and (stated != size or entry.sheet.ignores_exif)
            ):
                self.as_stored = raster
            elif stated != size:
                kind = "labels made on an image of another size"
                dataset.problems.append(Problem(kind, source, None, raster.path.name))
        self.scene = Scene(
            name=entry.name,
            image=entry.image or source / entry.name,
            height=size[1],
            width=size[0],
            quads=np.empty((0, 4, 2)),
            classes=np.array([lookup[label.name] for label in self.labels], np.int64),
            difficult=np.array([label.difficult for label in self.labels], np.int64),
            labelled=entry.source is not None,
            pixel_size=raster.pixel_size if raster else None,
            damage=damage,
        )


def _bad_class(label: Label, source: Path, classes: Sequence[str]) -> DataError:
    close = difflib.get_close_matches(label.name.casefold(), classes, 1)
    hint = f"did you mean {close[0]!r}?" if close else f"the classes are {list(classes)}"
    fault = f"unknown class {label.name!r}; {hint}" if label.name.strip() else "no class name"
    return DataError(f"{place(source, label.line)}: {fault}")


def _problem(kind: str, source: Path, label: Label) -> Problem:
    return Problem(kind, source, label.line, label.item)


def _fill_in(drafts: list[_Draft], problems: list[Problem]) -> None:
    labels = [label for draft in drafts for label in draft.labels]
    counts = np.array([len(draft.labels) for draft in drafts], int)
    owners, ends = np.repeat(np.arange(len(drafts)), counts), counts.cumsum()
    scales = np.reshape([draft.scales for draft in drafts], (-1, 2))[owners]
    quads, crossed = untangled(quads_of([label.outline for label in labels], scales))
    for draft, start, end in zip(drafts, (ends - counts).tolist(), ends.tolist(), strict=True):
        if draft.as_stored:
            quads[start:end] = turned_upright(quads[start:end], draft.as_stored)
        draft.scene.quads = quads[start:end]

    sizes = np.reshape([(d.scene.width, d.scene.height) for d in drafts], (-1, 2))[owners]
    centres = quads.mean(1)
    areas = geometry.signed_area(torch.from_numpy(quads)).abs().numpy()
    for kind, flags in (
        ("self-crossing corners, reordered", crossed),
        ("degenerate object without an area, not trained on", areas < 1e-6),
        ("object outside its image", ((centres < 0) | (centres > sizes)).any(1) & sizes.all(1)),
        ("duplicate of an earlier object", _repeats(quads, owners)),
    ):
        problems += [
            _problem(kind, drafts[owners[i]].source, labels[i]) for i in flags.nonzero()[0]
        ]


def _repeats(quads: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Which objects have the corners of an earlier one in their image, to 0.1 px, in any order."""
    corners = np.round(quads * 10).astype(np.int64)
    keys = np.column_stack([owners, np.sort((corners[..., 0] << 32) + corners[..., 1])])
    order = np.lexsort(keys.T)
    repeated = np.zeros(len(quads), bool)
    repeated[order[1:]] = (keys[order[1:]] == keys[order[:-1]]).all(1)
    return repeated


def _name_apart(scenes: list[Scene]) -> None:
    """Give scenes of one split that share a stem the names of their folders too."""
    alike = defaultdict(list)
    for scene in scenes:
        alike[name_key(scene.name)].append(scene)
    for group in alike.values():
        if len(group) > 1:
            common = os.path.commonpath([scene.image.parent for scene in group])
            for scene in group:
                folders = scene.image.parent.relative_to(common).parts
                scene.name = "_".join((*folders, scene.name)) if folders else scene.image.name
