"""Any hierarchical timm model as a Detectron2 backbone."""

from collections.abc import Sequence
from typing import Any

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
        stages = {info["reduction"]: (index, info) for index, info in enumerate(model.feature_info)}
        if not strides or list(strides) != [s for s in stages if strides[0] <= s <= strides[-1]]:
            raise ConfigError(
                f"ORIENT.BACKBONE.STRIDES must be a run of {list(stages)}, not {strides}"
            )
        self.model = model
        self.indices = [stages[stride][0] for stride in strides]
        model.prune_intermediate_layers(self.indices, prune_norm=True)
        self._out_feature_strides = {level_name(stride): stride for stride in strides}
        self._out_feature_channels = {level_name(s): stages[s][1]["num_chs"] for s in strides}
        self._out_features = list(self._out_feature_strides)

        layers = list(model.modules())
        self._frozen = [m for m in layers if frozen_norm and isinstance(m, nn.BatchNorm2d)]
        if early := [stride for stride in stages if stride <= min(2**freeze_at, strides[-1])]:
            *_, last = model.get_submodule(stages[early[-1]][1]["module"]).modules()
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
        """The coarsest stride."""
        return max(self._out_feature_strides.values())

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """Features by level, finest first."""
        stages = self.model.forward_intermediates(images, self.indices, intermediates_only=True)
        return dict(zip(self._out_features, stages, strict=True))


def create_timm_model(
    name: str, pretrained: bool, bands: int = 3, drop_path_rate: float | None = None
) -> nn.Module:
    """timm's model of this name, with a clear error if it or its weights cannot be had.

    timm adapts the first convolution to the `bands`.
    """
    import timm  # takes over a second, which commands without a model should not pay

    if not timm.is_model(name):
        raise ConfigError(f"ORIENT.BACKBONE.NAME is {name!r}, which timm does not know")
    try:
        return timm.create_model(
            name, pretrained=pretrained, in_chans=bands, drop_path_rate=drop_path_rate
        )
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
    keys = cfg.ORIENT.BACKBONE
    model = create_timm_model(keys.NAME, wants_download(cfg), len(cfg.MODEL.PIXEL_MEAN))
    if not keys.PRETRAINED:
        return TimmTrunk(model, keys.STRIDES)
    freeze_at = cfg.MODEL.BACKBONE.FREEZE_AT if len(cfg.MODEL.PIXEL_MEAN) == 3 else 0
    return TimmTrunk(model, keys.STRIDES, freeze_at, keys.FROZEN_NORM)
