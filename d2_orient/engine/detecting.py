"""Running a model over one scene after another, small ones together if it gains by that."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from detectron2.structures import Instances

from ..data.rasters import View
from ..errors import DataError
from ..modeling import OrientedDetector


def detect_scenes[Other](
    model: OrientedDetector,
    scenes: Iterable[View | Other],
    progress: Callable[[float], None] | None = None,
) -> Iterator[Instances | DataError | Other]:
    """Each view's detections, or the error that reading it gave. Anything else passes through."""

    def search(held: list[Any]) -> list[Any]:
        views = [view for view in held if isinstance(view, View)]
        inputs = [
            {
                "image": view,
                "pixel_size": view.raster.pixel_size,
                "progress": progress,
                "area": view.area,
            }
            for view in views
        ]
        try:
            outputs = iter(model(inputs))
        except DataError as error:  # one at a time, only the scene at fault is lost
            return [error] if len(held) == 1 else [search([scene])[0] for scene in held]
        return [next(outputs)["instances"] if isinstance(x, View) else x for x in held]

    held, pixels = [], 0
    for scene in scenes:
        held.append(scene)
        pixels += scene.shape[0] * scene.shape[1] if isinstance(scene, View) else 0
        if not 0 < pixels < model.batch_pixels:
            yield from search(held)
            held, pixels = [], 0
    yield from search(held)
