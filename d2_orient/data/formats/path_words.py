"""What the words in a path say: its split, and which part of a data set it belongs to."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

MAIN_SPLITS = ("train", "val", "test", "trainval")

_ALIASES = {
    **dict.fromkeys(("validation", "validate", "valid", "minival", "evaluation", "eval"), "val"),
    **dict.fromkeys(("testing", "holdout"), "test"),
    **dict.fromkeys(("train_val", "train-val"), "trainval"),
    "training": "train",
}
# A split's word stands alone, or leads a compound such as "valset" or "trainimg".
_SPLIT = re.compile(
    rf"(?<![a-z])({'|'.join(sorted([*_ALIASES, *MAIN_SPLITS], key=len, reverse=True))})"
    r"(?:set|data|split|(?=im(?:g|age)|label|ann|gt)|(?![a-z]))"
)
# Words that tell what kind of file a folder holds, and not which ones.
_ROLE = re.compile(
    r"(?:jpeg|all)?images?|imgs?|label(?:txt|xml|s)?|annotations?|annfiles|instances"
    r"|(?<![a-z])(?:xmls?|jsons?|txts?|anns?|gt|default|data|dataset|rasters?)(?![a-z])"
)
_SPARE = re.compile(r"(?<![a-z])(all|old|backup|bak|copy|orig|original)(?![a-z])")


def name_key(name: str) -> str:
    """What names that differ only in letter case, or in how accents are stored, have in common."""
    return unicodedata.normalize("NFC", name).casefold()


def split_name(word: str) -> str:
    """``Valid`` -> ``val``, and so on."""
    return _ALIASES.get(word.lower(), word.lower())


def _spaced(name: str) -> str:
    """In lower case, with ``shipsVal`` as two words."""
    return name_key(
        re.sub(r"(?<=[a-z])(?<![Tt]rain)(?=Train|Val|Test)|(?<=Val)(?=[A-Z])", " ", name)
    )


@lru_cache(maxsize=4096)
def split_in(name: str) -> str | None:
    """The split that one name mentions last, as ``instances_val2017`` does."""
    found = _SPLIT.findall(_spaced(name))
    return split_name(found[-1]) if found else None


def split_spelling(folders: Sequence[str]) -> str:
    """The last word for a split among these folders, as it is written there."""
    words = [found[0] for name in folders for found in _SPLIT.finditer(_spaced(name))]
    return words[-1] if words else ""


def split_among(folders: Sequence[str]) -> str | None:
    """The split of the innermost folder that names one. ``train/test_site`` is ``train``."""
    # A folder such as "train_test_split" holds several splits, and is none itself.
    named = [name for name in folders if len(set(_SPLIT.findall(_spaced(name)))) == 1]
    plain = [name for name in named if not proper_name(name).strip("0123456789 ")]
    return split_in((plain or named)[-1]) if named else None


@lru_cache(maxsize=4096)
def proper_name(name: str) -> str:
    """A name without its split and role: ``siteA_train_labels`` and ``siteA`` give ``sitea``."""
    return " ".join(re.findall(r"[^\W_]+", _ROLE.sub(" ", _SPLIT.sub(" ", _spaced(name)))))


def names_a_role(folders: Sequence[str]) -> bool:
    """Whether one of these folders is called ``images``, ``labels`` or the like."""
    return any(_ROLE.search(name.lower()) for name in folders)


def names_a_spare(folders: Sequence[str]) -> bool:
    """Whether one of these folders is called ``all``, ``labels_old`` or the like."""
    return any(_SPARE.search(name.lower()) for name in folders)


def may_share_images(first: str | None, second: str | None) -> bool:
    """Whether files of these two splits can belong together."""
    pair = {first, second}
    return len(pair) == 1 or None in pair or pair in ({"trainval", "train"}, {"trainval", "val"})
