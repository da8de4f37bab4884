"""The stored form of a model: plain values and tensors that load with ``weights_only=True``.

====================  ============================================================
``format_version``    1
``model``             the flat dict of tensors used for prediction
``config``            the ``ORIENT`` node, and Detectron2's keys where not default
``classes``           class names, in the order of ``pred_classes``
``bands``             names of the input bands
``pixel_mean``, ...   the normalisation, with ``pixel_std``, one value a band
``score_threshold``   the score with the best F1 on validation, if it was measured
``score``             the AP50 on validation; only in ``model_best.pth``
``iteration``         the last finished step, counted from 0
``trainer``           what resuming needs; absent from ``model_best.pth``
====================  ============================================================
"""

import os
import zipfile
from pathlib import Path
from typing import Any

import torch
import yaml
from detectron2.config import CfgNode, get_cfg
from detectron2.utils.file_io import PathManager
from torch import Tensor

from .errors import WeightsError
from .files import replacing

FORMAT_VERSION = 1

Checkpoint = dict[str, Any]

# These describe the machine that trained, and do not travel with the weights.
_LOCAL_KEYS = {
    "OUTPUT_DIR",
    "MODEL.WEIGHTS",
    "MODEL.DEVICE",
    "ORIENT.DATA.PATH",
    "ORIENT.PRECISION",
}
_LOCAL_KEYS |= {"DATALOADER.NUM_WORKERS"}

# A key that starts with one of these decides which network the tensors belong to.
_NETWORK_KEYS = (
    "MODEL.META_ARCHITECTURE",
    "MODEL.BACKBONE.NAME",
    "MODEL.FPN.",
    "ORIENT.BACKBONE.NAME",
    "ORIENT.BACKBONE.STRIDES",
    "ORIENT.NECK.",
    "ORIENT.HEAD.",
)


def flatten(node: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested keys as dotted ones."""
    flat = {}
    for key, value in node.items():
        name = f"{prefix}{key}"
        flat.update(flatten(value, f"{name}.") if isinstance(value, dict) else {name: value})
    return flat


def plain(cfg: CfgNode) -> dict[str, Any]:
    """Dotted keys with plain values."""
    return flatten(yaml.safe_load(cfg.dump()))


def _band_names(cfg: CfgNode) -> list[str]:
    count, chosen = len(cfg.MODEL.PIXEL_MEAN), cfg.ORIENT.INPUT.BANDS
    if count == 3 and not chosen:
        return ["red", "green", "blue"]
    numbers = chosen * (count // len(chosen)) if chosen else range(1, count + 1)
    return [f"band {number}" for number in numbers]


def write(path: Path, cfg: CfgNode, model: dict[str, Tensor], **progress: Any) -> None:
    """Store the weights of the model that `cfg` describes. A crash leaves any older file whole."""
    defaults = plain(get_cfg())
    config = {
        key: value
        for key, value in plain(cfg).items()
        if key not in _LOCAL_KEYS and (key.startswith("ORIENT.") or value != defaults.get(key))
    }
    contents = {
        "format_version": FORMAT_VERSION,
        "model": {name: tensor.cpu().contiguous() for name, tensor in model.items()},
        "config": config,
        "classes": list(cfg.ORIENT.CLASSES),
        "bands": _band_names(cfg),
        "pixel_mean": model["pixel_mean"].flatten().tolist(),
        "pixel_std": model["pixel_std"].flatten().tolist(),
        **progress,
    }
    try:
        with replacing(path) as stream:
            torch.save(contents, stream)
            stream.flush()
            os.fsync(stream.fileno())
    except (OSError, RuntimeError) as error:
        cause = error.__context__ if isinstance(error, RuntimeError) else error
        raise WeightsError(
            f"{path} could not be written ({cause or error}). Earlier checkpoints are whole: "
            "make room, then go on with --resume"
        ) from error


def read(path: str | Path, *, lazily: bool = False) -> Checkpoint:
    """Open a checkpoint without running code from it. `lazily` leaves its tensors unchecked."""
    file = PathManager.get_local_path(str(path))
    if not Path(file).is_file():
        raise WeightsError(f"{path}: no such checkpoint")
    try:
        with zipfile.ZipFile(file) as archive:
            if not lazily and archive.testzip():  # PyTorch itself ignores the checksums
                raise zipfile.BadZipFile
        contents = torch.load(file, map_location="cpu", weights_only=True, mmap=lazily)
    except Exception as error:  # a damaged pickle can raise almost anything
        raise WeightsError(f"{path} is damaged, or is not a d2_orient checkpoint") from error
    if not isinstance(contents, dict) or not {"format_version", "model", "config"} <= set(contents):
        raise WeightsError(
            f"{path} is not a d2_orient checkpoint. "
            "ImageNet weights come from timm, through ORIENT.BACKBONE.NAME."
        )
    if contents["format_version"] > FORMAT_VERSION:
        raise WeightsError(f"{path} has format {contents['format_version']}: upgrade d2_orient")
    return contents


def verify_network(contents: Checkpoint, cfg: CfgNode, path: str | Path) -> None:
    """Refuse weights that were trained for another network than `cfg` describes."""

    def identity(key: str, value: Any) -> Any:
        # What follows the dot in a timm name only says which weights training started from.
        return value.partition(".")[0] if key == "ORIENT.BACKBONE.NAME" else value

    wanted = plain(cfg)
    differences = [
        f"{key} is {value} there and {wanted.get(key)} here"
        for key, value in contents["config"].items()
        if key.startswith(_NETWORK_KEYS) and identity(key, value) != identity(key, wanted.get(key))
    ]
    if differences:
        raise WeightsError(
            f"{path} belongs to another model: {'; '.join(differences)}. "
            "Use the config.yaml of the run that made it."
        )


def verify(contents: Checkpoint, cfg: CfgNode, path: str | Path) -> None:
    """Refuse weights that were trained for another network or for other classes."""
    verify_network(contents, cfg, path)
    if list(cfg.ORIENT.CLASSES) != contents["classes"]:
        raise WeightsError(
            f"{path} was trained for the classes {contents['classes']}, "
            f"not {list(cfg.ORIENT.CLASSES)}"
        )
