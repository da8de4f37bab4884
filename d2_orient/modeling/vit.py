"""A plain timm ViT run as in ViTDet: attention within windows, and at times across them."""

from typing import Any

from detectron2.config import CfgNode
from torch import Tensor, nn
from torch.nn import functional

from ..errors import ConfigError
from .trunk import create_timm_model, wants_download

_WINDOW = 14  # tokens
_GLOBAL_EVERY = 3  # blocks
_DROP_PATH = 0.1


class WindowedViT(nn.Module):
    """The patch embedding and blocks of a timm `VisionTransformer`, for images of any size."""

    def __init__(self, vit: Any) -> None:
        super().__init__()
        self.stride, self.channels = vit.patch_embed.patch_size[0], vit.embed_dim
        self.patches = vit.patch_embed.proj
        rows, columns = vit.patch_embed.grid_size
        positions = vit.pos_embed.detach()[0, -rows * columns :]  # without the class token's
        self.positions = nn.Parameter(positions.T.reshape(1, -1, rows, columns))
        self.blocks = vit.blocks

    def layer_depths(self) -> dict[Tensor, int]:
        """How many layers lie above each parameter, for layer-wise decay of the learning rate."""
        layers = [
            [self.positions, *self.patches.parameters()],
            *(b.parameters() for b in self.blocks),
        ]
        return {p: len(layers) - i for i, layer in enumerate(layers) for p in layer}

    def forward(self, images: Tensor) -> Tensor:
        """``Tensor[B, channels, H, W]``, at the stride of the patches."""
        patches = self.patches(images)
        positions = functional.interpolate(self.positions, patches.shape[2:], mode="bicubic")
        tokens = (patches + positions).permute(0, 2, 3, 1)
        for number, block in enumerate(self.blocks, 1):
            window = (_WINDOW, _WINDOW) if number % _GLOBAL_EVERY else tokens.shape[1:3]
            attended = _within_windows(block.attn, block.norm1(tokens), *window)
            tokens = tokens + block.drop_path1(block.ls1(attended))
            tokens = tokens + block.drop_path2(block.ls2(block.mlp(block.norm2(tokens))))
        return tokens.permute(0, 3, 1, 2)


def _within_windows(attention: nn.Module, tokens: Tensor, rows: int, columns: int) -> Tensor:
    _, height, width, channels = tokens.shape
    padded = functional.pad(tokens, (0, 0, 0, -width % columns, 0, -height % rows))
    windows = padded.unflatten(2, (-1, columns)).unflatten(1, (-1, rows)).transpose(2, 3)
    attended = attention(windows.reshape(-1, rows * columns, channels)).view(windows.shape)
    return attended.transpose(2, 3).reshape(padded.shape)[:, :height, :width]


def build_vit(cfg: CfgNode) -> WindowedViT:
    """The transformer that ``ORIENT.BACKBONE`` names."""
    name, bands = cfg.ORIENT.BACKBONE.NAME, len(cfg.MODEL.PIXEL_MEAN)
    if name.startswith(("vit_", "deit")):
        vit = create_timm_model(name, wants_download(cfg), bands, drop_path_rate=_DROP_PATH)
        if type(vit).__name__.startswith("VisionTransformer") and vit.pos_embed is not None:
            return WindowedViT(vit)
    raise ConfigError(
        f"ORIENT.BACKBONE.NAME must be a plain ViT with a table of positions for this backbone, "
        f"not {name!r}"
    )
