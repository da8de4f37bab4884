"""Sorting entries into splits, by lists of names or else by their paths."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ..records import Problem
from .folders import Folder, by_directory
from .listing import Entry, Listing
from .matching import Wanted
from .parsing import text_lines
from .path_words import MAIN_SPLITS, may_share_images, name_key, split_in, split_name

_CLASS_LIST_ROW = re.compile(r".*\s(-1|0|1)")  # VOC's ship_train.txt says which images show ships


def _file_of(entry: Entry) -> Path:
    return entry.image or entry.source or Path()


def split_by_paths(folder: Folder, entries: Sequence[Entry], listing: Listing) -> None:
    """Sort entries by what their label files, folders or names say. With nothing, it is train."""
    # A file that lists many images may itself be named for a split, so its name does not count.
    paths = [e.image or _file_of(e).with_name(f"{e.name or 'image'}.png") for e in entries]
    splits = [
        entry.split or (entry.source and folder.split_of(entry.source)) or split
        for entry, split in zip(entries, folder.splits_by_name(paths), strict=True)
    ]
    labelled = [s or "train" for s, entry in zip(splits, entries, strict=True) if entry.source]
    # Stray images join a labelled split, where they are reported, and do not make up their own.
    strays = "train" if "train" in labelled or not labelled else labelled[0]
    for entry, split in zip(entries, splits, strict=True):
        listing.add(split or ("train" if entry.source else strays), [entry])
    if "trainval" in splits and "train" in labelled:  # training reads only train if both are there
        named = {e.name for split in ("train", "val") for e in listing.splits.get(split, ())}
        listing.add("train", [e for e in listing.splits["trainval"] if e.name not in named])


def split_by_lists(
    folder: Folder, entries: Sequence[Entry], listing: Listing, outside: Path | None = None
) -> None:
    """Sort entries by the lists of names that lie nearest above them, or else by their paths.

    `outside` is a folder of lists that does not lie under the root.
    """
    lists = {folder.root: Folder(outside).files(".txt")} if outside else _lists(folder, entries)
    members = defaultdict(list)
    for entry in entries:
        parents = (entry.source or _file_of(entry)).parents if len(lists) > 1 else lists
        scope = next((parent for parent in parents if parent in lists), None)
        is_inside = scope and str(entry.source or entry.image).startswith(str(scope / "_")[:-1])
        members[scope if is_inside else None].append(entry)
    by_paths = members.pop(None, [])
    for scope, group in members.items():
        assert scope, "the entries without lists were taken out"
        by_paths += _follow_lists(folder, lists[scope], group, listing)
    split_by_paths(folder, by_paths, listing)


def _lists(folder: Folder, entries: Sequence[Entry]) -> dict[Path, list[Path]]:
    """The split lists, by the folder whose images they split."""
    sources = {id(entry.source) for entry in entries}
    others = by_directory(path for path in folder.files(".txt") if id(path) not in sources)
    if not others:
        return {}
    labelled = by_directory(entry.source for entry in entries if entry.source)
    above = {parent for directory in labelled for parent in Path(directory, "_").parents}
    lists: dict[Path, list[Path]] = defaultdict(list)
    for directory, files in others.items():
        folders = [name.lower() for name in folder.position_of(files[0]).folders]
        if "imagesets" in folders[:-1] and folders[-1] != "main":  # VOC's lists for other tasks
            continue
        if folders[-1:] not in (["imagesets"], ["main"]):
            files = [path for path in files if split_name(path.stem) in MAIN_SPLITS]
            files = [path for path in files if name_key(path.stem) not in folder.image_stems]
        if files := [path for path in files if not _is_class_list(path)]:
            scope = next((p for p in Path(directory, "_").parents if p in above), folder.root)
            lists[scope] += files
    return lists


def _is_class_list(path: Path) -> bool:
    if split_name(path.stem) in MAIN_SPLITS or not split_in(path.stem):
        return path.stem.lower() in ("readme", "classes", "labels")
    return all(_CLASS_LIST_ROW.fullmatch(line) for _, line in text_lines(path))


def _follow_lists(
    folder: Folder, lists: list[Path], entries: list[Entry], listing: Listing
) -> list[Entry]:
    """Add the entries that the lists name. Returns those that the lists have no say in."""
    index = _EntryIndex(folder, entries)
    placed: set[int] = set()
    members: dict[str, set[int]] = defaultdict(set)
    for path in sorted(lists, key=lambda path: split_name(path.stem) not in MAIN_SPLITS):
        listing.consulted.add(path)
        found: dict[int, Entry] = {}
        for number, line in text_lines(path):
            if named := index.named(path, line):
                found |= {id(entry): entry for entry in named}
            elif not line.startswith("#"):
                listing.problems.append(Problem("listed image not found", path, number))
        split = split_name(path.stem)
        # A list such as test_inshore picks from the others. One such as default adds to them.
        if split not in MAIN_SPLITS and not found.keys() <= placed:
            split = split_in(path.stem) or "train"
            found = {key: entry for key, entry in found.items() if key not in placed}
        listing.add(split, (entry for key, entry in found.items() if key not in members[split]))
        members[split].update(found)
        placed.update(found)
    listed = {*members, *(("train", "val") if "trainval" in members else ())}
    others = []
    for entry in (entry for entry in entries if id(entry) not in placed):
        if (folder.split_of(entry.source or _file_of(entry)) or "train") in listed:
            report_unlisted(entry, listing)
        else:
            others.append(entry)
    return others


def report_unlisted(entry: Entry, listing: Listing) -> None:
    """Name an image that no split list has, by its label file if it has one."""
    item = entry.image.name if entry.image and entry.source else ""
    file = entry.source or _file_of(entry)
    listing.problems.append(Problem("image in no split list, left out", file, None, item))


class _EntryIndex:
    """Finds the entries that a line of a list means, by their names and any of their folders."""

    def __init__(self, folder: Folder, entries: Sequence[Entry]) -> None:
        self._folder = folder
        self._entries: dict[tuple[str, ...], list[Entry]] = defaultdict(list)
        for entry in entries:
            names = folder.position_of(_file_of(entry)).names
            for start in range(len(names) + 1):
                self._entries[name_key(entry.name), *names[start:]].append(entry)

    def named(self, source: Path, line: str) -> list[Entry]:
        """The line is a name or a path, with or without a suffix."""
        wanted = Wanted.named(self._folder, source, line.strip('"'))
        stated = wanted.stated.names if wanted.stated else ()
        for stem in wanted.stem + wanted.suffix, wanted.stem:
            for start in range(len(stated) + 1):
                found = self._entries.get((name_key(stem), *stated[start:]), [])
                if len(found) > 1:
                    split_of, split = self._folder.split_of, wanted.position.split
                    found = [e for e in found if may_share_images(split_of(_file_of(e)), split)]
                    # Of several sites' images, a path that names none means none.
                    return [] if stated and start == len(stated) and len(found) > 1 else found
                if found:
                    return found
        return []
