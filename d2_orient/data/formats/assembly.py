"""From any format's listing to checked scenes with one class list."""

import difflib
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch

from ... import geometry
from ...errors import DataError, ImageError
from ..classes import class_key, distinct
from ..fronts import classes_in_dota_order
from ..rasters import Raster, open_raster
from ..rasters.picture import turned_upright
from ..records import IGNORED, Dataset, Problem, Scene
from .listing import Entry, Label, Listing
from .outlines import quads_of, untangled
from .parsing import place
from .path_words import name_key

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_ROUNDING = 1.5  # px, by which the sides of a resized image may miss its proportions


def assemble(
    format_name: str, listing: Listing, classes: Sequence[str] = (), need_images: bool = True
) -> Dataset:
    """Index the classes, repair what can be repaired and note what is wrong.

    Labels without an image are left out if `need_images`, unless the folder has no image at all.
    """
    dataset = Dataset(format_name, (), {}, list(listing.problems), list(listing.errors))
    splits = _usable(listing, need_images, dataset.problems)
    entries = list({id(entry): entry for split in splits.values() for entry in split}.values())
    labels = [label for entry in entries for label in entry.label_file.labels if label.outline]
    used = Counter(label.name for label in labels if label.difficult != IGNORED)
    commonest = _distinct(name for name, _ in used.most_common())
    dataset.classes = _distinct(classes or listing.classes or sorted(commonest, key=name_key))
    index = {class_key(name): position for position, name in enumerate(dataset.classes)}
    # An ignored region may have no class of its own.
    lookup: dict[str, int | None] = {
        x.name: index.get(class_key(x.name), 0) for x in labels if x.difficult == IGNORED
    }
    lookup |= {name: index.get(class_key(name)) for name in used}
    drafts = {}
    for entry in entries:
        try:
            drafts[id(entry)] = _Draft(entry, lookup, dataset)
        except DataError as error:
            dataset.errors.append(str(error))
    _fill_in(list(drafts.values()), dataset.problems)
    if listing.may_be_in_dota_order:
        scenes = [draft.scene for draft in drafts.values()]
        headed = classes_in_dota_order(scenes, dataset.classes)
        for scene in scenes:
            scene.headed = headed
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


def _distinct(names: Iterable[str]) -> tuple[str, ...]:
    """Of the spellings that `class_key` takes for one class, the first stands for all."""
    return tuple(_CONTROL.sub("?", " ".join(name.split())) for name in distinct(names))


class _Draft:
    """A scene whose quadrilaterals are still to be made, together with those of all the others."""

    def __init__(self, entry: Entry, lookup: dict[str, int | None], dataset: Dataset) -> None:
        self.source = source = entry.source or entry.image or Path()
        self.labels = [label for label in entry.label_file.labels if label.outline]
        dataset.problems += [
            _problem("shape that is no box or polygon, left out", source, label)
            for label in entry.label_file.labels
            if not label.outline
        ]
        for label in self.labels:
            if lookup[label.name] is None or not label.name.strip():
                raise _bad_class(label, source, dataset.classes)
        if entry.label_file.in_shares and not entry.image:
            raise DataError(f"{source}: its coordinates are shares of an image that is not there")
        try:
            raster, damage = open_raster(entry.image) if entry.image else None, ""
        except ImageError as error:
            raster, damage = None, str(error)
        size = (raster.width, raster.height) if raster else (0, 0)
        self.scales: tuple[float, float] = size if raster and entry.label_file.in_shares else (1, 1)
        self.as_stored: Raster | None = None  # if the labels were drawn with its EXIF turn ignored
        if raster and entry.label_file.size and (self.labels or entry.label_file.size == size):
            self._fit(
                entry.label_file.size, raster, entry.label_file.ignores_exif, dataset.problems
            )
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
            part=entry.part,
            area=entry.area,
            doubtful=entry.area.of(~entry.area.cells)
            if entry.area and entry.area_is_inferred
            else None,
            headed=tuple(range(len(dataset.classes))) if entry.label_file.headed else (),
        )

    def _fit(
        self,
        stated: tuple[float, float],
        raster: Raster,
        ignores_exif: bool,
        problems: list[Problem],
    ) -> None:
        """Turn and scale labels that were drawn on an image of the `stated` size."""
        size = raster.width, raster.height
        stored = size[::-1] if raster.orientation > 4 else size
        if (
            raster.orientation > 1
            and _same_proportions(stated, stored)
            and (ignores_exif or not _same_proportions(stated, size))
        ):
            self.as_stored, size = raster, stored
        if stated == size:
            return
        if not _same_proportions(stated, size):
            raise DataError(
                f"{self.source}: the labels of {raster.path.name} were made on {stated[0]:g} x "
                f"{stated[1]:g} px, but it has {size[0]} x {size[1]}, in other proportions. Use "
                "the image that was labelled or, if this is that image, correct the stated size"
            )
        self.scales = size[0] / stated[0], size[1] / stated[1]
        kind = "labels made on an image of another size, scaled to fit"
        problems.append(Problem(kind, self.source, None, raster.path.name))


def _same_proportions(first: tuple[float, float], second: tuple[float, float]) -> bool:
    """Whether the smaller is the larger one resized, with its sides rounded."""
    small, large = sorted((first, second), key=max)
    factor = max(small) / max(large)
    return all(abs(a - factor * b) <= _ROUNDING for a, b in zip(small, large, strict=True))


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
    for i, label in enumerate(labels):
        if label.unused_angle and _lacks_its_angle(label, quads[i]):
            field = label.unused_angle[0]
            kind = f"upright object whose {field!r} looks like an angle, and is not used"
            problems.append(_problem(kind, drafts[owners[i]].source, label))


def _lacks_its_angle(label: Label, quad: np.ndarray) -> bool:
    """A turned shape shows its angle already, and so do the corners of one turned by quarters."""
    assert label.unused_angle, "only labels with such a field are asked"
    sides = abs(quad - np.roll(quad, 1, 0))
    if (sides.min(1) > 1e-3 * sides.max(1)).any():
        return False
    quarters = (label.unused_angle[1] / quarter for quarter in (90, math.pi / 2))
    return len(label.outline) == 5 or all(abs(turns - round(turns)) > 0.01 for turns in quarters)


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
