"""The rows that tell the formats apart whose files are all ``.txt``."""

from .folders import Mark

_START = rb"^(\xef\xbb\xbf)?[ \t]*"

DOTA_ROWS = Mark(".txt", _START + rb'("?-?[\d.]+(e[-+]?\d+)?"?[ \t]+){8}"?[^-\d\s.#"]')
YOLO_ROWS = Mark(".txt", _START + rb'"?\d+(\.0*)?"?([ \t]+"?-?[012](\.[-+\de]*)?"?){4,}\s*$')
