"""The adapter for a neck."""

from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from mmrotate.registry import MODELS
from torch import nn

from act.models.stock.conversion import Levels, build_stock_module


@MODELS.register_module()
class StockNeck(nn.Module):
    """An MMDetection neck for images of any size.

    Stock pipelines pad each image to a multiple of the largest stride. Without that, a neck either
    fails or misaligns its levels. This pads the feature maps instead.

    Args:
        in_channels: The channel count of each level, finest first. Each level doubles the stride.
        neck: The neck's config, without `in_channels` and `out_channels`.
    """

    def __init__(self, in_channels: Sequence[int], out_channels: int, neck: dict[str, Any]) -> None:
        super().__init__()
        self.neck = build_stock_module(neck, in_channels=in_channels, out_channels=out_channels)

    def forward(self, feature_maps: Levels) -> Levels:
        """Pad `feature_maps` at the bottom and the right, and apply the neck."""
        height, width = feature_maps[-1].shape[2:]
        padded = []
        for index, level in enumerate(feature_maps):
            scale = 2 ** (len(feature_maps) - 1 - index)
            padding = 0, width * scale - level.shape[3], 0, height * scale - level.shape[2]
            padded.append(F.pad(level, padding) if any(padding) else level)
        return self.neck(tuple(padded))
