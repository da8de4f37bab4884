"""Lines, XML, JSON and numbers from label files, with errors that name the file and line."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lxml import etree

from ...errors import DataError

type Element = etree._Element

LARGEST = 1e7  # px; no image comes near it

_XML_PARSER = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
_HEADER = re.compile(r"[a-z][a-z ]*:|(\w+\s+){0,2}x1\s+y1\s", re.IGNORECASE)


def read_text(path: Path) -> str:
    """A UTF-8 file, with or without a byte-order mark."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DataError(f"{path}:{line}: not UTF-8 text; save the file as UTF-8") from error


def text_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The stripped lines that are not blank, each with its number."""
    for number, line_text in enumerate(read_text(path).split("\n"), 1):
        if stripped := line_text.strip():
            yield number, stripped


def label_rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """The fields of each line, less ``#`` comments, ``key:value`` lines and a row of titles."""
    for number, line in text_lines(path):
        fields = [field.strip('"') for field in line.split()] if '"' in line else line.split()
        # A line with an object's worth of numbers is no header, however it begins.
        if not (line[0] == "#" or (_HEADER.match(line) and sum(map(is_number, fields)) < 8)):
            yield number, fields


def is_number(text: Any) -> bool:
    """Whether `text` is or spells a number."""
    try:
        float(text)
    except (ValueError, TypeError, OverflowError):
        return False
    return True


def numbers(texts: Sequence[Any], path: Path, line: int | None) -> list[float]:
    """Parse coordinates."""
    try:
        values = list(map(float, texts))
    except (ValueError, TypeError, OverflowError):
        bad = str(next(text for text in texts if not is_number(text)))
        hint = " (separate values with spaces, and use a decimal point)" if "," in bad else ""
        raise DataError(f"{place(path, line)}: {bad[:40]!r} is not a number{hint}") from None
    for value in values:
        if not abs(value) < LARGEST:
            raise DataError(f"{place(path, line)}: {value} is not a pixel coordinate")
    return values


def point_list(texts: Sequence[str], path: Path, line: int | None) -> list[float]:
    """Parse points that are each written ``x,y``."""
    points = [text.split(",") for text in texts]
    if any(len(point) != 2 for point in points):
        raise DataError(f"{path}:{line}: each point must be written 'x,y', with a decimal point")
    return numbers([value for point in points for value in point], path, line)


def place(path: Path, line: int | None) -> str:
    """The file, with the line if there is one."""
    return f"{path}" if line is None else f"{path}:{line}"


def difficulty(flag: Any, path: Path, line: int | None) -> int:
    """Parse a ``difficult`` flag: 0, 1, or 2 for anything higher."""
    text = str(flag or "").strip().lower()
    if text in ("", "0", "false"):
        return 0
    if text == "true":
        return 1
    if not re.fullmatch(r"[0-9]{1,9}(\.0*)?", text):
        raise DataError(f"{place(path, line)}: 'difficult' must be 0, 1 or 2, not {text[:40]!r}")
    return min(2, int(float(text)))


def stated_size(width: Any, height: Any) -> tuple[float, float] | None:
    """The image size that a label file states, if it states one."""
    if is_number(width) and is_number(height) and float(width) > 0 < float(height):
        return float(width), float(height)
    return None


def read_xml(path: Path, root_tag: str) -> Element:
    """The root of an XML file, with every tag in lower case. Entities are never expanded."""
    try:
        root = etree.fromstring(path.read_bytes().lstrip(), _XML_PARSER)
    except etree.XMLSyntaxError as error:
        raise DataError(f"{path}:{error.lineno}: broken XML: {error.msg}") from error
    for element in root.iter():
        tag = element.tag
        if tag is etree.Entity:
            raise DataError(f"{path}:{element.sourceline}: XML entities are not supported")
        if not tag.islower() or tag[0] == "{":
            element.tag = tag.rpartition("}")[2].lower()
    if root.tag != root_tag:
        raise DataError(f"{path}:{root.sourceline}: expected <{root_tag}>, found <{root.tag}>")
    return root


def child_texts(element: Element) -> dict[str, str]:
    """The stripped text of each child, by tag."""
    return {child.tag: (child.text or "").strip() for child in element}


def child_text(element: Element, tag: str, path: Path) -> str:
    """The text of a child that must be there."""
    if text := (element.findtext(tag) or "").strip():
        return text
    raise DataError(f"{path}:{element.sourceline}: <{element.tag}> has no <{tag}> value")


def child_numbers(element: Element, tags: Sequence[str], path: Path) -> list[float]:
    """The numbers in children that must be there."""
    texts = {child.tag: child.text for child in element}
    try:
        return numbers([texts.get(tag) for tag in tags], path, element.sourceline)
    except DataError:
        for tag in tags:  # again one by one, which is slower but knows the line
            numbers([child_text(element, tag, path)], path, element.find(tag).sourceline)
        raise


class JsonFile:
    """A JSON object, with the lines of its entries."""

    def __init__(self, path: Path) -> None:
        self.path, self._text = path, read_text(path)
        try:
            self.contents = json.loads(self._text)
        except (ValueError, RecursionError) as error:
            line, cause = getattr(error, "lineno", 1), getattr(error, "msg", error)
            raise DataError(f"{path}:{line}: broken JSON: {cause}") from error

    def entries(self, name: str, key: str) -> list[tuple[Any, int | None]]:
        """The list called `name`. Each entry's line is that of its `key`, if that can be told."""
        entries = self.contents.get(name) if isinstance(self.contents, dict) else None
        if not isinstance(entries, list):
            raise DataError(f"{self.path}:1: expected a list called {name!r}")
        lines, line = [], 1
        for before in re.split(rf'"{key}"\s*:', self._text)[:-1]:
            line += before.count("\n")
            lines.append(line)
        if len(lines) != len(entries):
            return [(entry, None) for entry in entries]
        return list(zip(entries, lines, strict=True))

    @contextmanager
    def reading(self, item: str, line: int | None) -> Iterator[None]:
        """Turns what goes wrong with a malformed entry into an error that names it."""
        try:
            yield
        except DataError:
            raise
        except KeyError as error:
            raise DataError(f"{place(self.path, line)}: {item} lacks {error}") from error
        except (AttributeError, IndexError, OverflowError, TypeError, ValueError) as error:
            raise DataError(f"{place(self.path, line)}: {item} is malformed: {error}") from error
