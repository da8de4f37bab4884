"""Any hierarchical timm model as a Detectron2 backbone."""

from collections.abc import Sequence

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

    def __init__(self, name: str, strides: Sequence[int], pretrained: bool) -> None:
        super().__init__()
        self.model = create_timm_model(name, pretrained)
        stages = {
            info["reduction"]: (i, info["num_chs"])
            for i, info in enumerate(self.model.feature_info)
        }
        if not strides or list(strides) != [s for s in stages if strides[0] <= s <= strides[-1]]:
            raise ConfigError(
                f"ORIENT.BACKBONE.STRIDES must be a run of {name}'s {list(stages)}, not {strides}"
            )
        self.indices = [stages[stride][0] for stride in strides]
        self.model.prune_intermediate_layers(self.indices, prune_norm=True)
        self._out_feature_strides = {level_name(stride): stride for stride in strides}
        self._out_feature_channels = {level_name(stride): stages[stride][1] for stride in strides}
        self._out_features = list(self._out_feature_strides)

    @property
    def size_divisibility(self) -> int:
        """The coarsest stride."""
        return max(self._out_feature_strides.values())

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """Features by level, finest first."""
        stages = self.model.forward_intermediates(images, self.indices, intermediates_only=True)
        return dict(zip(self._out_features, stages, strict=True))


def create_timm_model(name: str, pretrained: bool) -> nn.Module:
    """timm's model of this name, with a clear error if it or its weights cannot be had."""
    import timm  # takes over a second, which commands without a model should not pay

    if not timm.is_model(name):
        raise ConfigError(f"ORIENT.BACKBONE.NAME is {name!r}, which timm does not know")
    try:
        return timm.create_model(name, pretrained=pretrained)
    except Exception as error:  # the hub's client raises many kinds
        if not pretrained:
            raise ConfigError(f"timm cannot build {name!r}: {error}") from error
        raise WeightsError(
            f"MODEL.WEIGHTS is not set, and the ImageNet weights of {name} could not be fetched "
            f"({type(error).__name__}). To predict, set MODEL.WEIGHTS to a trained checkpoint. "
            "To train without a download, set ORIENT.BACKBONE.PRETRAINED False."
        ) from error


@BACKBONE_REGISTRY.register()
def build_timm_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> TimmTrunk:
    """The trunk that ``ORIENT.BACKBONE`` describes. Given a checkpoint, nothing is downloaded."""
    keys = cfg.ORIENT.BACKBONE
    return TimmTrunk(keys.NAME, keys.STRIDES, keys.PRETRAINED and not cfg.MODEL.WEIGHTS)
