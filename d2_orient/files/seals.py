"""A checksum inside a file, which shows that it is ours and unchanged wherever it is copied to.

A writer puts `BLANK_SEAL` near the start of its file, in a place that the format keeps for remarks.
"""

import hashlib
import re
import zlib
from pathlib import Path
from typing import BinaryIO

_PREFIX = "d2_orient sha256:"
BLANK_SEAL = _PREFIX + "0" * 64
PNG_KEYWORD = "Software"  # of the text chunk that holds the seal

_SEAL = re.compile(_PREFIX.encode() + rb"([0-9a-f]{64})")
# How many bytes from the start the seal may lie, in each format that has a place for one.
_REACH = {".png": 256, ".geojson": 256, ".html": 1024, ".yaml": 256, ".gpkg": 1 << 16}
_SQLITE_HEADER = 100  # bytes, which change when a GIS only shows the file


def _head(path: Path) -> bytes:
    if (reach := _REACH.get(path.suffix.lower())) is None:
        return b""
    with path.open("rb", buffering=0) as stream:
        return stream.read(reach)


def _checksum(path: Path, head: bytes, seal: re.Match[bytes], stream: BinaryIO) -> bytes:
    """That of the file as it was with a blank seal."""
    blank = _SEAL.sub(BLANK_SEAL.encode(), head)
    if path.suffix.lower() == ".png":  # the chunk's own CRC follows the seal
        blank = blank[: seal.end()] + blank[seal.end() + 4 :]
    elif path.suffix.lower() == ".gpkg":
        blank = blank[_SQLITE_HEADER:]
    digest = hashlib.sha256(blank)
    stream.seek(len(head))
    while block := stream.read(1 << 20):
        digest.update(block)
    return digest.hexdigest().encode()


def fill_seal(path: Path) -> bool:
    """Put the checksum into a finished file. Return whether it had a seal to take it."""
    head = _head(path)
    if not (seal := _SEAL.search(head)):
        return False
    with path.open("r+b") as stream:
        filled = _PREFIX.encode() + _checksum(path, head, seal, stream)
        stream.seek(0)
        stream.write(_SEAL.sub(filled, head))
        if path.suffix.lower() == ".png":
            stream.seek(seal.end())
            stream.write(zlib.crc32(f"tEXt{PNG_KEYWORD}\0".encode() + filled).to_bytes(4))
    return True


def has_seal(path: Path) -> bool:
    """Whether the file began as one of ours."""
    return _SEAL.search(_head(path)) is not None


def seal_is_intact(path: Path) -> bool:
    """Whether the file has a seal that still fits it."""
    head = _head(path)
    if not (seal := _SEAL.search(head)):
        return False
    with path.open("rb") as stream:
        return _checksum(path, head, seal, stream) == seal[1]
