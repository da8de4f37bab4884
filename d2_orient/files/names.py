"""File names that are made from other text."""

import hashlib
import os
import re
from pathlib import Path

_LONGEST = 230  # bytes; most file systems allow 255


def safe_name(text: str) -> str:
    """`text` as part of a file name. ``urllib.parse.unquote`` gives it back."""
    return re.sub(r'[\x00-\x1f%/\\:*?"<>|]', lambda found: f"%{ord(found[0]):02X}", text)


def hidden_beside(path: Path, ending: str) -> Path:
    """``.<name>.<ending>`` in the folder of `path`. A very long name is replaced by its hash."""
    encoded = os.fsencode(path.name)
    name = path.name if len(encoded) <= _LONGEST else hashlib.sha256(encoded).hexdigest()
    return path.parent / f".{name}.{ending}"
