"""Lines, XML elements and numbers from label files, with errors that name the file and line."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

from lxml import etree

from ...errors import DataError

Element: TypeAlias = etree._Element

CORNER_NAMES = ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")

_LARGEST = 1e7  # px; no image comes near it
_XML_PARSER = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)


def text_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The stripped lines that are not blank, each with its number."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DataError(f"{path}:{line}: not UTF-8 text; save the file as UTF-8") from error
    for number, line_text in enumerate(text.split("\n"), 1):
        if stripped := line_text.strip():
            yield number, stripped


def label_rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """The fields of each line, less ``#`` comments, ``key:value`` lines and a row of titles."""
    for number, line in text_lines(path):
        fields = [field.strip('"') for field in line.split()]
        header = re.match(r"[a-z][a-z ]*:|(\w+\s+)?x1\s+y1\s", line, re.IGNORECASE)
        # A line with an object's worth of numbers is no header, however it begins.
        if not (line.startswith("#") or (header and sum(map(is_number, fields)) < 8)):
            yield number, fields


def is_number(text: str) -> bool:
    """Whether `text` spells a number."""
    try:
        float(text)
    except ValueError:
        return False
    return True


def numbers(texts: Sequence[str], path: Path, line: int) -> list[float]:
    """Parse coordinates."""
    try:
        values = [float(text) for text in texts]
    except ValueError:
        bad = next(text for text in texts if not is_number(text))
        hint = " (separate values with spaces, and use a decimal point)" if "," in bad else ""
        raise DataError(f"{path}:{line}: {bad[:40]!r} is not a number{hint}") from None
    for value in values:
        if not abs(value) < _LARGEST:
            raise DataError(f"{path}:{line}: {value} is not a pixel coordinate")
    return values


def difficulty(text: str, path: Path, line: int) -> int:
    """Parse a ``difficult`` flag: 0, 1, or 2 for anything higher."""
    word = {"": "0", "false": "0", "true": "1"}.get(text.lower(), text)
    if not re.fullmatch(r"[0-9]{1,9}(\.0*)?", word):
        raise DataError(f"{path}:{line}: 'difficult' must be 0, 1 or 2, not {text[:40]!r}")
    return min(2, int(float(word)))


def read_xml(path: Path, root_tag: str) -> Element:
    """The root of an XML file, with every tag in lower case. Entities are never expanded."""
    try:
        root = etree.fromstring(path.read_bytes(), _XML_PARSER)
    except etree.XMLSyntaxError as error:
        raise DataError(f"{path}:{error.lineno}: broken XML: {error.msg}") from error
    for element in root.iter():
        if element.tag is etree.Entity:
            raise DataError(f"{path}:{element.sourceline}: XML entities are not supported")
        if not element.tag.islower():
            element.tag = etree.QName(element).localname.lower()
    if root.tag != root_tag:
        raise DataError(f"{path}:{root.sourceline}: expected <{root_tag}>, found <{root.tag}>")
    return root


def child_text(element: Element, tag: str, path: Path) -> str:
    """The text of a child that must be there."""
    if text := (element.findtext(tag) or "").strip():
        return text
    raise DataError(f"{path}:{element.sourceline}: <{element.tag}> has no <{tag}> value")


def child_numbers(element: Element, tags: Sequence[str], path: Path) -> list[float]:
    """The numbers in children that must be there."""
    return [
        numbers([child_text(element, tag, path)], path, element.find(tag).sourceline)[0]
        for tag in tags
    ]


def child_difficulty(element: Element, path: Path) -> int:
    """The ``<difficult>`` flag of an object, 0 if it has none."""
    return difficulty(element.findtext("difficult", "").strip(), path, element.sourceline)
