"""Feature pyramids: Detectron2's FPN on a timm trunk, and ViTDet's on a plain transformer."""

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, FPN, Backbone
from detectron2.modeling.backbone.fpn import LastLevelP6P7
from torch import Tensor, nn

from .trunk import build_timm_backbone, level_name
from .vit import WindowedViT, build_vit


class _FPN(FPN):
    @property
    def size_divisibility(self) -> int:
        """A trunk may compute coarser maps than it gives, as HRNet does."""
        return max(super().size_divisibility, self.bottom_up.size_divisibility)


@BACKBONE_REGISTRY.register()
def build_timm_fpn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> FPN:
    """An FPN, by ``MODEL.FPN``, on the trunk's stages, with any two more levels from its last."""
    trunk, width = build_timm_backbone(cfg, input_shape), cfg.MODEL.FPN.OUT_CHANNELS
    stages = trunk.output_shape()
    last = list(stages)[-1]
    top = (
        LastLevelP6P7(stages[last].channels, width, last) if cfg.ORIENT.NECK.EXTRA_LEVELS else None
    )
    return _FPN(trunk, list(stages), width, cfg.MODEL.FPN.NORM, top)


def of_one_width(cfg: CfgNode, backbone: Backbone) -> Backbone:
    """`backbone`, under an FPN if its maps differ in width."""
    stages = backbone.output_shape()
    if len({shape.channels for shape in stages.values()}) == 1:
        return backbone
    return _FPN(backbone, list(stages), cfg.MODEL.FPN.OUT_CHANNELS, cfg.MODEL.FPN.NORM)


class _ChannelNorm(nn.LayerNorm):
    def forward(self, feature: Tensor) -> Tensor:
        return super().forward(feature.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def _level(resample: nn.Module, inputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(
        resample,
        nn.Conv2d(inputs, width, 1, bias=False),
        _ChannelNorm(width),
        nn.Conv2d(width, width, 3, padding=1, bias=False),
        _ChannelNorm(width),
    )


class SimplePyramid(Backbone):
    """Five levels from a transformer's one map: twice, once and half its size, then two more."""

    def __init__(self, trunk: WindowedViT, width: int) -> None:
        super().__init__()
        self.trunk = trunk
        inputs = trunk.channels
        self.levels = nn.ModuleList(
            [
                _level(nn.ConvTranspose2d(inputs, inputs // 2, 2, stride=2), inputs // 2, width),
                _level(nn.Identity(), inputs, width),
                _level(nn.MaxPool2d(2), inputs, width),
            ]
        )
        self.top = LastLevelP6P7(width, width)
        strides = [trunk.stride // 2 << level for level in range(5)]
        self._out_feature_strides = {level_name(stride): stride for stride in strides}
        self._out_features = list(self._out_feature_strides)
        self._out_feature_channels = dict.fromkeys(self._out_features, width)

    @property
    def size_divisibility(self) -> int:
        """The stride of the pooled level."""
        return 2 * self.trunk.stride

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """Features by level, finest first."""
        feature = self.trunk(images)
        maps = [level(feature) for level in self.levels]
        return dict(zip(self._out_features, maps + self.top(maps[-1]), strict=True))


@BACKBONE_REGISTRY.register()
def build_vit_pyramid_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> SimplePyramid:
    """ViTDet's backbone, on the plain timm ViT that ``ORIENT.BACKBONE`` names."""
    return SimplePyramid(build_vit(cfg), cfg.MODEL.FPN.OUT_CHANNELS)
