"""Necks: modules that merge a backbone's pyramid levels for a head."""

from collections.abc import Sequence

import torch.nn.functional as F
from mmrotate.registry import MODELS
from torch import Tensor, nn

from act.models.layers import build_conv_block


@MODELS.register_module()
class TopDownNeck(nn.Module):
    """A top-down feature pyramid that returns only its finest level.

    Args:
        in_channels: The channel count of each level, finest first. Each level doubles the stride.
    """

    def __init__(self, in_channels: Sequence[int], out_channels: int) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(
            build_conv_block(channels, out_channels, kernel_size=1) for channels in in_channels
        )
        self.mixers = nn.ModuleList(
            build_conv_block(out_channels, out_channels) for _ in in_channels
        )

    def forward(self, feature_maps: Sequence[Tensor]) -> list[Tensor]:
        """Merge `feature_maps` into one map (B, `out_channels`, H, W) of the finest one's size."""
        merged = self.mixers[-1](self.laterals[-1](feature_maps[-1]))
        for level in reversed(range(len(feature_maps) - 1)):
            height, width = feature_maps[level].shape[-2:]
            upsampled = F.interpolate(merged, scale_factor=2.0)[..., :height, :width]
            merged = self.mixers[level](self.laterals[level](feature_maps[level]) + upsampled)
        return [merged]
