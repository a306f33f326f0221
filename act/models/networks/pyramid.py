"""A feature pyramid for networks without fine feature maps, such as plain vision transformers."""

from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from timm.layers import LayerNorm2d
from torch import Tensor, nn

_MIN_CHANNELS = 32


def _build_resampler(channels: int, stride: int, target_stride: int) -> tuple[nn.Module, int]:
    """Return the layers that change a map's stride by a power of two, and their channel count."""
    layers: list[nn.Module] = []
    while stride > target_stride:
        halved = max(channels // 2, _MIN_CHANNELS)
        layers += nn.ConvTranspose2d(channels, halved, 2, 2), LayerNorm2d(halved), nn.GELU()
        channels, stride = halved, stride // 2
    if stride < target_stride:
        layers.append(nn.MaxPool2d(target_stride // stride))
    return nn.Sequential(*layers), channels


class SimplePyramid(nn.Module):
    """A network whose last output is resampled to every stride, as in ViTDet (Li et al., 2022).

    The images' height and width must be multiples of `stride` and of all `strides`.

    Args:
        network: A module whose last output is (B, `channels`, H / `patch_size`, W / `patch_size`).
        patch_size: The stride of that output. If it is no power of two, such as DINOv2's 14, the
            images are resized so that a patch covers `stride` pixels of the original.
        strides: The strides of the returned maps, each a power of two.

    Attributes:
        stride: The power of two that is nearest to `patch_size`.
        channels: The channel count of each returned map.
    """

    def __init__(
        self, network: Any, channels: int, patch_size: int, strides: Sequence[int]
    ) -> None:
        super().__init__()
        self.network = network
        self.patch_size = patch_size
        self.stride = min((2**power for power in range(8)), key=lambda s: abs(s - patch_size))
        self.norm = LayerNorm2d(channels)  # a transformer's tokens are not normalised
        levels = [_build_resampler(channels, self.stride, stride) for stride in strides]
        self.resamplers = nn.ModuleList(resampler for resampler, _ in levels)
        self.channels = [level_channels for _, level_channels in levels]

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return the feature maps of `images` (B, C, H, W), finest first."""
        if self.patch_size != self.stride:
            size = [length // self.stride * self.patch_size for length in images.shape[2:]]
            images = F.interpolate(images, size, mode="bilinear")
        feature_map = self.norm(self.network(images)[-1])
        return [resampler(feature_map) for resampler in self.resamplers]
