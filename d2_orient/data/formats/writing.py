"""What the writers share."""

import shutil
from pathlib import Path

from ...errors import DataError
from ...files import safe_name
from ..records import Scene


def copy_image(scene: Scene, folder: Path) -> Path:
    """Copy a scene's image into `folder`, under the scene's name."""
    if scene.damage:
        raise DataError(scene.damage)
    if scene.image.suffix.lower() == ".vrt":
        raise DataError(f"{scene.image} only points to other files: turn it into a GeoTIFF first")
    folder.mkdir(parents=True, exist_ok=True)
    stem = scene.name if scene.name == scene.image.stem else safe_name(scene.name)
    copy = folder / f"{stem}{scene.image.suffix}"
    with scene.image.open("rb") as source, copy.open("xb") as target:
        shutil.copyfileobj(source, target)
    return copy
