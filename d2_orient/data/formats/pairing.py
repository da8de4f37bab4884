"""Turning label files into entries: those that label one image, and those that list many."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ...errors import DataError
from ..records import Problem
from .folders import Folder, Mark, by_directory, directory_of
from .listing import Entry, LabelFile, Listing
from .matching import Matcher, Wanted, in_another_folder
from .path_words import MAIN_SPLITS, name_key, names_a_role, names_a_spare, split_name

_NO_LABELS = re.compile(r"readme.*|licen[sc]e|classes|notes|requirements|sysdata|task[12]_.*")
# DOTA's and DIOR's archives put upright copies of the labels beside the oriented ones.
_UPRIGHT_COPIES = re.compile(r"(?<![a-z])(hbb|task2|reclabel|horizontal.bounding)", re.IGNORECASE)


def label_files(
    folder: Folder,
    mark: Mark,
    listing: Listing,
    is_label_folder: Callable[[list[Path]], bool] = lambda files: False,
) -> list[Path]:
    """The files of each directory in which some have the `mark`, or that `is_label_folder`.

    That takes in empty and broken files, which have no mark. Upright copies are passed over.
    """
    sources, upright = list[Path](), list[Path]()
    for files in by_directory(folder.files(mark.suffix)).values():
        named = [path for path in files if _may_hold_labels(folder, path)]
        if named and not (is_label_folder(named) or mark.is_among(named)):
            named = [path for path in named if is_empty_label_file(folder, path)]
        is_copy = any(map(_UPRIGHT_COPIES.search, folder.position_of(files[0]).folders))
        (upright if is_copy else sources).extend(named)
    if sources:
        listing.pass_over(upright, "upright copy of oriented labels")
    return sources or upright


def _may_hold_labels(folder: Folder, path: Path) -> bool:
    stem = name_key(path.stem)
    is_list = path.suffix.lower() == ".txt" and split_name(stem) in MAIN_SPLITS
    return stem in folder.image_stems or not (is_list or _NO_LABELS.fullmatch(stem))


def is_empty_label_file(folder: Folder, path: Path) -> bool:
    """Whether it is an empty file that has the name of an image."""
    return name_key(path.stem) in folder.image_stems and path.is_file() and not path.stat().st_size


def paired(
    folder: Folder,
    sources: Sequence[Path],
    parse: Callable[[Path], LabelFile],
    mark: Mark,
    listing: Listing,
    images: Sequence[Path] | None = None,
) -> list[Entry]:
    """Match label files with images by name, and parse them. Other images are unlabelled."""
    images = folder.images() if images is None else images
    wanted = [Wanted.beside(folder, source) for source in sources]
    matcher = Matcher(folder, images, wanted)
    found = matcher.images()
    rivals = _outranked(wanted, found, matcher)
    # A folder that loses one image to a nearer file holds another version of the labels.
    second_best = {directory_of(sources[index]) for index in rivals}
    second_best -= {directory_of(sources[index]) for index in rivals.values()}
    entries, taken = [], []
    for index, (source, image) in enumerate(zip(sources, found, strict=True)):
        if index in rivals or (second_best and directory_of(source) in second_best):
            listing.pass_over([source], "second set of labels for the same images")
            continue
        taken += [image] if image else []
        try:
            entries.append(Entry((image or source).stem, image, source, parse(source)))
        except (DataError, OSError) as error:
            if image or not images or mark.is_on(source):
                listing.errors.append(str(error))
                listing.consulted.add(source)
            else:
                listing.pass_over([source], "file without an image that cannot be read as labels")
    return _without_spares(folder, entries, listing) + unlabelled(folder, images, taken)


def _outranked(
    wanted: Sequence[Wanted], found: Sequence[Path | None], matcher: Matcher
) -> dict[int, int]:
    """Where several want one image, the index of each that loses it, with that of the winner."""
    claims = defaultdict(list)
    for index, (one, image) in enumerate(zip(wanted, found, strict=True)):
        if image:  # two lists may well name one image
            claims[id(image), id(one.source) if one.stated else None].append(index)

    def distance(index: int) -> tuple[int, ...]:
        one, image = wanted[index], found[index]
        assert image, "only those that found an image have a claim"
        return (
            one.stem != image.stem,
            one.suffix != image.suffix,
            matcher.places.distance(one.position),
            -len(set(one.position.folders) & set(image.parts)),
        )

    losers: dict[int, int] = {}
    for rivals in (rivals for rivals in claims.values() if len(rivals) > 1):
        best, *others = sorted(rivals, key=distance)
        if distance(best) == distance(others[0]):
            first, second, image = wanted[best].source, wanted[others[0]].source, found[best]
            if first == second:
                raise DataError(f"{image} is listed twice by {first}: keep one")
            raise DataError(f"{first} and {second} share a name: which one labels {image}?")
        losers |= dict.fromkeys(others, best)
    return losers


def _without_spares(folder: Folder, entries: list[Entry], listing: Listing) -> list[Entry]:
    """Pass over what a folder such as ``test/all`` or ``labels_old`` repeats of the others."""
    positions = [folder.position_of(entry.source or Path()) for entry in entries]
    spare = {position for position in set(positions) if names_a_spare(position.folders)}
    if not spare:
        return entries

    def contents(entry: Entry) -> tuple[object, ...]:
        outlines = (
            (tuple(label.outline) for label in entry.label_file.labels) if entry.image else ()
        )
        return name_key(entry.name), *outlines

    others = {contents(e) for e, at in zip(entries, positions, strict=True) if at not in spare}
    kept = []
    for entry, position in zip(entries, positions, strict=True):
        if entry.source and position in spare and contents(entry) in others:
            listing.pass_over([entry.source], "copy of labels that are read from another folder")
        else:
            kept.append(entry)
    return kept


def unlabelled(folder: Folder, images: Iterable[Path], labelled: Sequence[Path]) -> list[Entry]:
    """Entries for the other images.

    Where the labelled ones all lie in folders such as ``images``, masks and pictures that lie
    elsewhere are no part of the data set.
    """
    taken = set(map(id, labelled))
    others = [image for image in images if id(image) not in taken]
    positions = set(map(folder.position_of, labelled)) if others else set()
    if positions and all(names_a_role(position.folders[-2:]) for position in positions):
        stems = {name_key(image.stem) for image in labelled}
        others = [
            image
            for image in others
            if names_a_role(folder.position_of(image).folders[-2:])
            or (folder.split_of(image) and name_key(image.stem) not in stems)
        ]
    return [Entry(image.stem, image, None) for image in others]


class Listed(NamedTuple):
    """An image that a label file names, with its labels unless it was never labelled."""

    source: Path
    path: str
    label_file: LabelFile | None
    split: str | None = None


def located(folder: Folder, listed: Sequence[Listed], listing: Listing) -> list[Entry]:
    """Find the images that label files name. Other images are unlabelled."""
    wanted = [Wanted.named(folder, item.source, item.path) for item in listed]
    matcher = Matcher(folder, folder.images(), wanted)
    found = matcher.images()
    for index in _outranked(wanted, found, matcher):
        found[index] = None
    splits = [item.split or folder.split_of(item.source) for item in listed]
    keys = [id(i) if i else (one.stem, one.stated) for one, i in zip(wanted, found, strict=True)]
    in_a_split = {key for key, split in zip(keys, splits, strict=True) if split}
    entries, seen = [], dict[tuple[str | None, int], Path]()
    for item, one, image, split, key in zip(listed, wanted, found, splits, keys, strict=True):
        if not split and key in in_a_split:  # as all.json beside train.json and val.json
            listing.pass_over([item.source], "labels that the file of a split has too")
        elif item.label_file is None:
            entries += [Entry(image.stem, image, None, split=split)] if image else []
        else:
            if image and (first := seen.setdefault((split, id(image)), item.source)) != item.source:
                raise DataError(f"{image} is listed twice, by {first} and {item.source}: keep one")
            if image and in_another_folder(one, folder.position_of(image)):
                kind = "image found in another folder than its labels state"
                listing.problems.append(Problem(kind, item.source, None, item.path))
            split = split or (one.stated.split if one.stated and not image else None)
            entries.append(
                Entry(image.stem if image else one.stem, image, item.source, item.label_file, split)
            )
    return entries + unlabelled(folder, folder.images(), [image for image in found if image])
