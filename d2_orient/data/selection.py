"""Which of a data set's classes are used, under which names, and how they meet a model's."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from detectron2.config import CfgNode

from ..errors import ConfigError, DataError
from .classes import class_key, distinct
from .records import IGNORED, Dataset, Scene

_DROPPED, _UNKNOWN = -1, -2


@dataclass(frozen=True)
class ClassSelection:
    """``--classes`` and ``--rename``. Objects of a class that is left out become background."""

    keep: Sequence[str] = ()  # by their new names; all, if there are none
    rename: Sequence[str] = ()  # OLD=NEW

    def __post_init__(self) -> None:
        for pair in self.rename:
            if not all(part.strip() for part in pair.partition("=")):
                raise ConfigError(f"a renaming has the form OLD=NEW, unlike {pair!r}")

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "ClassSelection":
        """That of a config."""
        return cls(cfg.ORIENT.DATA.CLASSES, cfg.ORIENT.DATA.RENAME)

    def new_name(self, name: str) -> str | None:
        """What a class is called, or None if it is left out."""
        pairs = (pair.split("=", 1) for pair in self.rename)
        name = {class_key(old): new.strip() for old, new in pairs}.get(class_key(name), name)
        return name if not self.keep or class_key(name) in map(class_key, self.keep) else None

    def selected(self, names: Iterable[str]) -> tuple[str, ...]:
        """What becomes of these classes. A name that is none of them is refused."""
        names = distinct(names)
        new = distinct(filter(None, map(self.new_name, names)))
        old = [pair.partition("=")[0] for pair in self.rename]
        for flag, asked, known in ("--rename", old, names), ("--classes", self.keep, new):
            for name in asked:
                if class_key(name) not in map(class_key, known):
                    raise DataError(f"{flag} names {name!r}, but the classes are {list(names)}")
        spelled = {class_key(name): name for name in new}
        return distinct(spelled[class_key(name)] for name in self.keep) or new

    def applied(self, dataset: Dataset) -> Dataset:
        """A labelled folder with only these classes."""
        if not (self.keep or self.rename):
            return dataset
        classes = self.selected(dataset.classes)
        match = ClassMatch(dataset.classes, classes, self)
        matched = {id(s): match(s) for split in dataset.splits.values() for s in split}
        splits = {name: [matched[id(s)] for s in split] for name, split in dataset.splits.items()}
        return replace(dataset, classes=classes, splits=splits)


ALL_CLASSES = ClassSelection()


class ClassMatch:
    """The one place where a data set's classes are matched with a model's, by their names."""

    def __init__(
        self, own: Sequence[str], classes: Sequence[str], selection: ClassSelection = ALL_CLASSES
    ) -> None:
        """`own` are the data set's classes, and `classes` the model's."""
        self._own, self._classes = own, classes
        index = {class_key(name): position for position, name in enumerate(classes)}
        names = map(selection.new_name, own)
        positions = [_DROPPED if n is None else index.get(class_key(n), _UNKNOWN) for n in names]
        self.positions = np.array(positions, np.int64)  # among the model's; negative if not there
        # A set with no class at all is one of background images.
        self._unlabelled = set(range(len(classes))).difference(positions) if own else set()

    def __call__(self, scene: Scene) -> Scene:
        """`scene` with the model's class numbers. An object of any other class is refused."""
        if ((scene.classes < 0) | (scene.classes >= len(self._own))).any():
            raise DataError(f"{scene.image} has a category_id outside 0 to {len(self._own) - 1}")
        classes = self.positions[scene.classes]
        if len(unknown := scene.classes[classes == _UNKNOWN]):
            raise DataError(
                f"{scene.image} has an object of class {self._own[unknown[0]]!r}, but the model's "
                f"classes are {list(self._classes)}. Choose with --classes or --rename, or set "
                "ORIENT.CLASSES"
            )
        labelled = set(np.delete(self.positions, list(scene.unlabelled)).tolist())
        unlabelled = self._unlabelled.union(self.positions[list(scene.unlabelled)].tolist())
        kept = (classes != _DROPPED) | (scene.difficult == IGNORED)
        plain = np.delete(self.positions, list(scene.headed))  # merged with these, a class has none
        headed = set(self.positions[list(scene.headed)].tolist()).difference(plain.tolist())
        return replace(
            scene,
            quads=scene.quads[kept],
            classes=classes[kept].clip(min=0),
            difficult=scene.difficult[kept],
            unlabelled=tuple(sorted(unlabelled - labelled - {_DROPPED, _UNKNOWN})),
            headed=tuple(sorted(headed - {_DROPPED, _UNKNOWN})),
        )
