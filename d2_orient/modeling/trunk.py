"""Any hierarchical timm model as a Detectron2 backbone."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor, nn

from ..errors import ConfigError, WeightsError


def level_name(stride: int) -> str:
    """Detectron2's name for the pyramid level of this stride: 4 -> ``p2``."""
    return f"p{stride.bit_length() - 1}"


class TimmTrunk(Backbone):
    """The stages of a timm model at `strides`. Later stages and the classifier are removed."""

    def __init__(
        self, model: Any, strides: Sequence[int], freeze_at: int = 0, frozen_norm: bool = False
    ) -> None:
        """`freeze_at` fixes the stem (1), and the stages up to a stride of 2 ** `freeze_at`."""
        super().__init__()
        infos = getattr(model.feature_info, "info", model.feature_info)
        stages = {info["reduction"]: (index, info) for index, info in enumerate(infos)}
        if not strides or list(strides) != [s for s in stages if strides[0] <= s <= strides[-1]]:
            plain = ". A plain ViT needs build_vit_pyramid_backbone" * (len(stages) == 1)
            raise ConfigError(
                f"ORIENT.BACKBONE.STRIDES must be a run of this trunk's {list(stages)}, "
                f"not {strides}{plain}"
            )
        self.model = model
        self.indices = [stages[stride][0] for stride in strides]
        if _can_be_pruned(model):
            model.prune_intermediate_layers(self.indices, prune_norm=True)
        self._out_feature_strides = {level_name(stride): stride for stride in strides}
        self._out_feature_channels = {level_name(s): stages[s][1]["num_chs"] for s in strides}
        self._out_features = list(self._out_feature_strides)
        self._coarsest = strides[-1] if _can_be_pruned(model) else max(stages)

        layers = list(model.modules())
        self._frozen = [m for m in layers if frozen_norm and isinstance(m, nn.BatchNorm2d)]
        if early := [stride for stride in stages if stride <= min(2**freeze_at, strides[-1])]:
            name = stages[early[-1]][1]["module"]
            named = dict(model.named_modules())  # timm's feature extractors flatten some names
            *_, last = (named.get(name) or named[name.replace(".", "_")]).modules()
            self._frozen += layers[: layers.index(last) + 1]
        for layer in self._frozen:
            for parameter in layer.parameters(recurse=False):
                parameter.requires_grad_(False)
        self.train()

    def train(self, mode: bool = True) -> "TimmTrunk":
        """Frozen norms keep their statistics. Replacing them would drop timm's activations."""
        super().train(mode)
        for layer in self._frozen:
            layer.training = False
        return self

    @property
    def size_divisibility(self) -> int:
        """The coarsest stride that is computed."""
        return self._coarsest

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """Features by level, finest first."""
        if _can_be_pruned(self.model):
            stages = self.model.forward_intermediates(images, self.indices, intermediates_only=True)
        else:
            stages = list(map(self.model(images).__getitem__, self.indices))
        return dict(zip(self._out_features, stages, strict=True))


def _can_be_pruned(model: Any) -> bool:
    return hasattr(model, "forward_intermediates") and hasattr(model, "prune_intermediate_layers")


def create_timm_model(name: str, pretrained: bool, bands: int = 3, **options: Any) -> nn.Module:
    """timm's model of this name, with a clear error if it or its weights cannot be had.

    timm adapts the first convolution to the `bands`.
    """
    import timm  # takes over a second, which commands without a model should not pay

    if not timm.is_model(name):
        raise ConfigError(f"ORIENT.BACKBONE.NAME is {name!r}, which timm does not know")
    try:
        return timm.create_model(name, pretrained=pretrained, in_chans=bands, **options)
    except Exception as error:  # the hub's client raises many kinds
        if not pretrained:
            raise ConfigError(f"timm cannot build {name!r}: {error}") from error
        raise WeightsError(
            f"MODEL.WEIGHTS is not set, and the ImageNet weights of {name} could not be fetched "
            f"({type(error).__name__}). To predict, set MODEL.WEIGHTS to a trained checkpoint. "
            "To train without a download, set ORIENT.BACKBONE.PRETRAINED False."
        ) from error


def wants_download(cfg: CfgNode) -> bool:
    """Whether to fetch ImageNet weights: not if a checkpoint will replace them."""
    return cfg.ORIENT.BACKBONE.PRETRAINED and not cfg.MODEL.WEIGHTS


@BACKBONE_REGISTRY.register()
def build_timm_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> TimmTrunk:
    """The trunk that ``ORIENT.BACKBONE`` describes. Random or adapted weights are never frozen."""
    keys, bands = cfg.ORIENT.BACKBONE, len(cfg.MODEL.PIXEL_MEAN)
    any_size = {"strict_img_size": False} if keys.NAME.startswith("swin") else {}
    create = functools.partial(create_timm_model, keys.NAME, wants_download(cfg), bands, **any_size)
    freeze_at = cfg.MODEL.BACKBONE.FREEZE_AT if keys.PRETRAINED and bands == 3 else 0
    try:
        if not _can_be_pruned(model := create()):
            model = create(features_only=True)
        trunk = TimmTrunk(model, keys.STRIDES, freeze_at, keys.PRETRAINED and keys.FROZEN_NORM)
        if not cfg.MODEL.WEIGHTS:  # one that has been trained is known to work
            _check_shapes(trunk, bands)
    except (AssertionError, AttributeError, LookupError, RuntimeError, TypeError) as error:
        raise ConfigError(
            f"ORIENT.BACKBONE.NAME is {keys.NAME!r}, which does not give maps at the strides "
            f"{list(keys.STRIDES)} for images of any size ({error}). Choose another timm model"
        ) from error
    return trunk


def _check_shapes(trunk: TimmTrunk, bands: int) -> None:
    height, width = 2 * trunk.size_divisibility, 3 * trunk.size_divisibility
    with torch.no_grad():
        maps = trunk.eval()(torch.zeros(1, bands, height, width))
    trunk.train()
    for name, shape in trunk.output_shape().items():
        if maps[name].shape[1:] != (shape.channels, height // shape.stride, width // shape.stride):
            raise RuntimeError(f"{height} x {width} px gave a map of {list(maps[name].shape[1:])}")
