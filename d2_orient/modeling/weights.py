"""Putting a checkpoint's tensors into a model."""

import torch
from detectron2.checkpoint.c2_model_loading import align_and_update_state_dicts
from torch import Tensor, nn

from ..checkpoint import Checkpoint
from ..data.classes import class_key
from ..errors import WeightsError
from .detector import OrientedDetector
from .layers import OutputConv

_TAKE_RAW_BGR = ("Caffe2", "Detectron2 Model Zoo")  # authors whose networks take undivided BGR


def load_trained(model: OrientedDetector, stored: Checkpoint) -> None:
    """Load a model to predict with. One that the tensors do not fill is refused."""
    model.load_state_dict(_fitting(model, stored["model"]), strict=False)
    model.guard.check()


def load_to_fine_tune(model: nn.Module, stored: Checkpoint, source: str) -> list[str]:
    """Load what fits. Each class keeps what was learned under its name.

    Returns what starts afresh.
    """
    own, offered, afresh = model.state_dict(), dict(stored["model"]), list[str]()
    if stored["classes"] and isinstance(model, OrientedDetector):
        afresh = _match_classes(model, stored["classes"], offered)
    elif not offered.keys() & own.keys() - {"pixel_mean", "pixel_std"}:
        offered = _renamed(model, stored, source)
    learned = [name for name in own if not name.startswith("pixel_")]
    fitting = {name: tensor for name, tensor in _fitting(model, offered).items() if name in learned}
    if not fitting:
        raise WeightsError(f"no tensor of {source} fits this model: check MODEL.BACKBONE.NAME")
    for name, weight in fitting.items() if stored.get("author") in _TAKE_RAW_BGR else ():
        if name.endswith("stem.conv1.weight") and weight.shape[1] == 3:  # ours is normalised RGB
            fitting[name] = weight.flip(1) * own["pixel_std"].cpu()
    model.load_state_dict(own | fitting)
    left = [name for name in learned if name not in fitting and "num_batches" not in name]
    return afresh + (left if len(left) < 9 else [f"{len(left)} tensors, from {left[0]} on"])


def _fitting(model: nn.Module, offered: dict[str, Tensor]) -> dict[str, Tensor]:
    own = model.state_dict()
    return {name: t for name, t in offered.items() if name in own and t.shape == own[name].shape}


def _match_classes(
    model: OrientedDetector, classes: list[str], offered: dict[str, Tensor]
) -> list[str]:
    """Reorder the rows of each output layer in `offered`. Returns those that lack a class."""
    own, afresh = model.state_dict(), []
    old, new = (list(map(class_key, names)) for names in (classes, model.classes))
    unknown = ", ".join(name for name in model.classes if class_key(name) not in old)
    for name, layer in model.named_modules():
        if isinstance(layer, OutputConv) and (rows := layer.per_class):
            for key in {f"{name}.weight", f"{name}.bias"} & set(offered):
                if offered[key].shape[1:] == own[key].shape[1:]:
                    learned = dict(zip(old, offered[key].split(rows), strict=False))
                    fresh = zip(new, own[key].cpu().split(rows), strict=False)
                    parts = [learned.get(label, rows_of_own) for label, rows_of_own in fresh]
                    offered[key] = torch.cat([*parts, offered[key][rows * len(old) :]])
            afresh += [f"{name} for {unknown}"] if unknown else []
    return afresh


def _renamed(model: nn.Module, stored: Checkpoint, source: str) -> dict[str, Tensor]:
    """A backbone's tensors under the model's names, by Detectron2's own matching."""
    caffe2 = stored.get("author") == "Caffe2"
    try:
        return align_and_update_state_dicts(model.state_dict(), dict(stored["model"]), caffe2)
    except (ValueError, AssertionError) as error:
        raise WeightsError(f"the tensors of {source} cannot be matched: {error}") from error
