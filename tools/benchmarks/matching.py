"""Time and memory of each matcher, for generated crowds in one 1024 px window, on the CPU."""

import tracemalloc
from collections.abc import Callable
from functools import partial
from itertools import accumulate

import torch
from timing import milliseconds

from d2_orient.modeling import soba, surround
from d2_orient.modeling.soba.matchers import match_nearest
from d2_orient.modeling.soba.stages import Rectangles
from d2_orient.modeling.targets import Targets

COUNTS = (500, 2000, 8000)


def matchers(count: int) -> dict[str, Callable[[], object]]:
    """Each matcher, ready to be called on `count` objects of 16 to 60 by 6 to 16 px."""
    low, high = torch.tensor([0, 0, 16, 6, -90]), torch.tensor([1024, 1024, 60, 16, 90])
    boxes, zeros = low + torch.rand(count, 5) * (high - low), torch.zeros(count, dtype=torch.int64)
    targets = Targets(boxes, zeros, zeros, torch.zeros(1, 1024, 1024, dtype=torch.bool))
    grid = soba.Grid([soba.Level(s, 1024 // s, 1024 // s) for s in (8, 16, 32, 64, 128)])
    spread = torch.randn(1, len(grid.strides), 12, 2) * grid.strides[:, None, None]
    anchors, points = grid.anchors[None], Rectangles(grid.centres[:, None] + spread)
    return {
        "SC-LA, anchors": partial(soba.SCLAMatcher(), boxes, zeros, grid, anchors),
        "ATSS, anchors": partial(soba.ATSSMatcher(), boxes, zeros, grid, anchors),
        "Fixed IoU, anchors": partial(soba.MaxIoUMatcher(), boxes, zeros, grid, anchors),
        "SC-LA, point sets": partial(soba.SCLAMatcher(), boxes, zeros, grid, points),
        "Fixed IoU, point sets": partial(soba.MaxIoUMatcher(), boxes, zeros, grid, points),
        "Nearest cell": partial(match_nearest, boxes, zeros, grid),
        "Surround-Net's disc": partial(surround.SurroundMatcher(), targets, 4, 256, 256),
        "Ellipse": partial(surround.EllipseMatcher(), targets, 4, 256, 256),
    }


def megabytes(call: Callable[[], object]) -> float:
    """The peak of what PyTorch allocates during `call`, plus the peak of what NumPy does."""
    tracemalloc.start()
    call()
    arrays = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    with torch.profiler.profile(profile_memory=True, acc_events=True) as profile:
        call()
    events = sorted(profile.events(), key=lambda event: event.time_range.start)
    return (arrays + max(accumulate(event.self_cpu_memory_usage for event in events))) / 1e6


def main() -> None:
    """Print the table."""
    torch.manual_seed(0)
    cases = [matchers(count) for count in COUNTS]
    print("| Matcher |", *(f"{count} objects |" for count in COUNTS))
    print("|---" * (1 + len(COUNTS)) + "|")
    for name in cases[0]:
        cells = (
            f"{milliseconds(case[name], 7):.0f} ms, {megabytes(case[name]):.0f} MB |"
            for case in cases
        )
        print(f"| {name} |", *cells, flush=True)


if __name__ == "__main__":
    main()
