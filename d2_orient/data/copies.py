"""Finding image files that are copies of each other."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from .records import Dataset, Problem

_ROLES = {"train": {"train"}, "val": {"val"}, "test": {"test"}, "trainval": {"train", "val"}}


def identical_groups(paths: Sequence[Path]) -> list[list[int]]:
    """Positions in `paths`, grouped by the files' bytes. Only files of one size are read."""
    statuses = [path.stat() for path in paths]
    sizes = Counter(status.st_size for status in statuses)
    digests: dict[tuple[int, int], bytes] = {}  # links to one file are read once
    groups = defaultdict(list)
    for position, (path, status) in enumerate(zip(paths, statuses, strict=True)):
        file = status.st_dev, status.st_ino
        if sizes[status.st_size] > 1 and file not in digests:
            with path.open("rb") as stream:
                digests[file] = hashlib.file_digest(stream, "sha1").digest()
        groups[status.st_size, digests.get(file)].append(position)
    return list(groups.values())


def copies_across_splits(dataset: Dataset) -> list[Problem]:
    """Each image that an earlier one of train, val and test holds too."""
    members = [
        (split, scene.image)
        for split in ("train", "trainval", "val", "test")
        for scene in dataset.splits.get(split, ())
        if scene.has_image
    ]
    if len({split for split, _ in members}) < 2:
        return []
    problems = []
    for group in identical_groups([image for _, image in members]):
        firsts: dict[str, Path] = {}
        for split, image in (members[position] for position in group):
            if earlier := next((s for s in firsts if not _ROLES[s] & _ROLES[split]), None):
                kind = f"{split} image identical to a {earlier} image"
                problems.append(Problem(kind, image, None, firsts[earlier].name))
            firsts.setdefault(split, image)
    return problems
