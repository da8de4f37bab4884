"""The ranges that config values are held to."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

LEAST_SCALE, MOST_SCALE = 0.005, 10
MOST_LEVELS = 10


class Range(NamedTuple):
    """The values that a key takes."""

    wording: str  # completes "must be ..."
    holds: Callable[[Any], bool]


def one_of(*choices: Any) -> Range:
    """Exactly these values."""
    return Range(" or ".join(map(str, choices)), lambda value: value in choices)


def between(low: float, high: float) -> Range:
    """Numbers from `low` to `high`."""
    return Range(f"from {low} to {high}", lambda value: low <= value <= high)


def at_least(low: float) -> Range:
    """Finite numbers from `low` on."""
    return Range(f"{low} or more", lambda value: low <= value < math.inf)


def each(item: Range, count: int | None = None, optional: bool = False) -> Range:
    """Lists of such items: `count` of them, or else any number. `optional` ones may be empty."""

    def holds(values: Sequence[Any]) -> bool:
        if not values:
            return optional
        return count in (None, len(values)) and all(map(item.holds, values))

    return Range(f"{f'{count} values' if count else 'values'}, each {item.wording}", holds)


def either(first: Range, second: Range) -> Range:
    """The values of both."""
    wording = f"{first.wording}, or {second.wording}"
    return Range(wording, lambda value: first.holds(value) or second.holds(value))


ANY = Range("anything", lambda value: True)
EMPTY = Range("empty", lambda values: not values)
SHARE = between(0, 1)
POSITIVE = Range("positive", lambda value: 0 < value < math.inf)
NOT_NEGATIVE = at_least(0)
SCALE = between(LEAST_SCALE, MOST_SCALE)
RISING = Range(
    "two rising numbers", lambda pair: len(pair) == 2 and -math.inf < pair[0] < pair[1] < math.inf
)
