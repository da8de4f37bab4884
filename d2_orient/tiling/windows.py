"""Where the windows of a scene lie."""

from typing import NamedTuple


class Window(NamedTuple):
    """Pixel bounds in the scene; the second corner is exclusive."""

    x0: int
    y0: int
    x1: int
    y1: int


def cover(height: int, width: int, size: int, overlap: int) -> list[Window]:
    """Equal windows over a scene, the last of each row and column moved back to the edge."""

    def spans(length: int) -> list[tuple[int, int]]:
        last = max(0, length - size)
        starts = [*range(0, last, size - overlap), last]
        return [(start, min(start + size, length)) for start in starts]

    return [Window(x0, y0, x1, y1) for y0, y1 in spans(height) for x0, x1 in spans(width)]
