"""Convolution layers that necks and heads share."""

from typing import Any, Self

import torch.nn.functional as F
from torch import Tensor, nn


def build_conv_block(in_channels: int, out_channels: int, kernel_size: int = 3) -> nn.Sequential:
    """Build a convolution that preserves the spatial size, a BatchNorm and a ReLU."""
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


class ExplicitPaddingConv2d(nn.Conv2d):
    """A convolution that zero-pads its input in a separate operation, in training mode only.

    On CPUs in bfloat16, torch 2.14 leaves part of the weight gradient uninitialised if the output
    of a padded, strided convolution is one cell wide, as the coarsest levels of a small crop are.
    """

    @classmethod
    def from_conv(cls, conv: nn.Conv2d) -> Self:
        """Build a layer with the settings and parameters of `conv`. The RNG state is unchanged."""
        names = ("kernel_size", "stride", "padding", "dilation", "groups")
        settings: dict[str, Any] = {name: getattr(conv, name) for name in names}
        layer = cls(conv.in_channels, conv.out_channels, **settings, device="meta")
        layer.weight = conv.weight
        layer.bias = conv.bias
        return layer.train(conv.training)

    def forward(self, inputs: Tensor) -> Tensor:
        """Convolve `inputs` (B, C, H, W)."""
        if not self.training:
            return super().forward(inputs)
        rows, columns = map(int, self.padding)
        padded = F.pad(inputs, (columns, columns, rows, rows))
        return F.conv2d(padded, self.weight, self.bias, self.stride, 0, self.dilation, self.groups)


def is_plain_conv(layer: nn.Module) -> bool:
    """Return whether `layer` is only `F.conv2d` with a fixed amount of zero padding."""
    return (
        type(layer) in (nn.Conv2d, ExplicitPaddingConv2d)
        and layer.padding_mode == "zeros"
        and isinstance(layer.padding, tuple)
    )


def replace_strided_convs(module: nn.Module) -> None:
    """Replace every plain strided convolution in `module` by an `ExplicitPaddingConv2d`."""
    for name, layer in list(module.named_modules()):
        if isinstance(layer, nn.Conv2d) and is_plain_conv(layer) and max(layer.stride) > 1:
            module.set_submodule(name, ExplicitPaddingConv2d.from_conv(layer))
