"""Telling when two spellings name one class."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

# Spaces, underscores and dashes between two other characters. The sign of "-1" is not one.
_GAP = re.compile(r"(?<=[^\s_\-\u2010-\u2015])[\s_\-\u2010-\u2015]+(?=[^\s_\-\u2010-\u2015])")


@lru_cache(maxsize=4096)
def class_key(name: str) -> str:
    """What all spellings of a class have in common. It is for comparing, not for showing.

    ``storage_tank``, ``storage-tank``, ``Storage Tank`` and ``storagetank`` have one key. A gap
    between two digits counts, so ``1-1`` and ``11`` stay two classes.
    """
    text = unicodedata.normalize("NFC", name).casefold().strip()
    return _GAP.sub(
        lambda gap: " " if (text[gap.start() - 1] + text[gap.end()]).isdigit() else "", text
    )


def distinct(names: Iterable[str]) -> tuple[str, ...]:
    """Each class once, in the order and the spelling in which it first appears."""
    spellings: dict[str, str] = {}
    for name in names:
        spellings.setdefault(class_key(name), name)
    return tuple(spellings.values())
