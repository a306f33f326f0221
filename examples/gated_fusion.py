"""A custom fusion block: at each position, a gate interpolates between RGB and IR features."""

import torch
from mmrotate.registry import MODELS
from torch import nn

from act.engine.parts import storable
from act.models.streams import TwoStreams


@storable
@MODELS.register_module()
class GatedStreams(TwoStreams):
    """A two-stream backbone with gated fusion on each pyramid level."""

    def __init__(self, name, strides, frozen=()):
        super().__init__(name, strides, frozen=frozen)
        self.gates = nn.ModuleList(nn.Conv2d(2 * channels, 1, 1) for channels in self.channels)
        self.fused_channels = self.channels

    def forward(self, rgb, ir):
        """Extract the features of images (B, 3, H, W), and replace the fused ones."""
        features = super().forward(rgb, ir)  # `fused` holds the concatenated RGB and IR features
        fused = [
            torch.lerp(rgb_map, ir_map, gate(concatenated).sigmoid())
            for gate, rgb_map, ir_map, concatenated in zip(self.gates, *features, strict=True)
        ]
        return features._replace(fused=fused)
