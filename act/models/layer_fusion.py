"""Fusion of convolution, BatchNorm, shortcut and ReLU layers, for fewer passes over memory."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import BatchNormAct2d, ConvNormAct
from timm.models import FeatureListNet
from timm.models._efficientnet_blocks import (
    ConvBnAct,
    DepthwiseSeparableConv,
    EdgeResidual,
    InvertedResidual,
)
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from act.models.layers import is_plain_conv
from act.models.networks.structure import BLOCK_NETWORK_TYPES
from act.ops.torch_internals import ConvSettings, pack_conv_weight, run_fused_conv
from act.ops.winograd import run_winograd_conv, transform_winograd_weight

# With fewer channels, Winograd's transforms cost what it saves. With fewer positions, reading its
# weights, which are four times as large, does.
_MIN_WINOGRAD_CHANNELS = 96
_MIN_WINOGRAD_POSITIONS = 1024

# In these modules, a BatchNorm or a ReLU runs directly after the child that precedes it.
_ORDERED_TYPES = (
    *(FeatureListNet, *BLOCK_NETWORK_TYPES),
    *(ConvNormAct, ConvBnAct, DepthwiseSeparableConv, EdgeResidual, InvertedResidual),
)


class FusedConv(nn.Module):
    """An inference-only convolution that can also add a shortcut and apply a ReLU.

    On a CPU, oneDNN does all three in one pass, on weights that are packed once per input shape.
    A wide 3×3 convolution in float32 is faster by Winograd's algorithm.
    """

    def __init__(self, conv: nn.Conv2d, relu: bool) -> None:
        super().__init__()
        self.weight = conv.weight.detach()
        self.bias = conv.bias
        self.relu = relu
        self.settings = ConvSettings(
            list(map(int, conv.padding)), list(conv.stride), list(conv.dilation), conv.groups
        )
        self._packed_weights: dict[torch.Size, Tensor] = {}  # for the latest input shape only
        self._suits_winograd = (
            self.weight.is_cpu
            and self.weight.dtype == torch.float32
            and (conv.kernel_size, *self.settings) == ((3, 3), [1, 1], [1, 1], [1, 1], 1)
            and min(self.weight.shape[:2]) >= _MIN_WINOGRAD_CHANNELS
        )

    @cached_property
    def _winograd_weight(self) -> Tensor:
        return transform_winograd_weight(self.weight)

    def forward(self, inputs: Tensor, shortcut: Tensor | None = None) -> Tensor:
        """Convolve `inputs` (B, C, H, W). The result may be written over `shortcut`."""
        inputs = inputs.to(self.weight.dtype)
        if self._suits_winograd and inputs.shape[2:].numel() >= _MIN_WINOGRAD_POSITIONS:
            output = run_winograd_conv(inputs, self._winograd_weight, self.bias)
            if shortcut is not None:
                output += shortcut
            return output.relu_() if self.relu else output
        weight = self._packed_weights.get(inputs.shape)
        if weight is None:
            weight = pack_conv_weight(self.weight, self.settings, inputs.shape)
            self._packed_weights = {inputs.shape: weight}
        return run_fused_conv(inputs, weight, self.bias, self.settings, self.relu, shortcut)


class FusedResidual(nn.Module):
    """An inference-only ResNet block whose last convolution adds the shortcut.

    Without `downsample` it overwrites its input, which no other layer of a ResNet reads.
    """

    def __init__(self, convs: Sequence[nn.Conv2d], downsample: nn.Module | None) -> None:
        super().__init__()
        self.first_convs = nn.Sequential(*(FusedConv(conv, relu=True) for conv in convs[:-1]))
        self.last_conv = FusedConv(convs[-1], relu=True)
        self.downsample = downsample or nn.Identity()

    def forward(self, inputs: Tensor) -> Tensor:
        """Apply the block to `inputs` (B, C, H, W)."""
        return self.last_conv(self.first_convs(inputs), self.downsample(inputs))


class StemPool(nn.Module):
    """ResNet's 3×3 max pooling at stride 2, without the indices that torch computes on a CPU."""

    def forward(self, inputs: Tensor) -> Tensor:
        """Pool `inputs` (B, C, H, W) to (B, C, ⌈H / 2⌉, ⌈W / 2⌉)."""
        return self._pool_rows(self._pool_rows(inputs).mT).mT

    @staticmethod
    def _pool_rows(inputs: Tensor) -> Tensor:
        even_rows = inputs[:, :, ::2]
        odd_rows = inputs[:, :, 1::2]
        if inputs.shape[2] % 2:
            odd_rows = torch.cat([odd_rows, even_rows[:, :, -1:]], 2)
        pooled = torch.maximum(even_rows, odd_rows)
        torch.maximum(pooled[:, :, 1:], odd_rows[:, :, :-1], out=pooled[:, :, 1:])
        return pooled


def _is_stem_pool(layer: nn.Module) -> bool:
    # A layer's `repr` lists its settings.
    return type(layer) is nn.MaxPool2d and repr(layer) == repr(nn.MaxPool2d(3, 2, 1))


def _is_plain_sequence(layer: nn.Module) -> bool:
    return type(layer).forward is nn.Sequential.forward


def get_conv_norm_pairs(block: nn.Module) -> list[tuple[nn.Conv2d, nn.BatchNorm2d]]:
    """Return the convolutions of a ResNet block's main branch, each with its BatchNorm.

    The list is empty for any other module, and for a block that has further layer types.
    """
    if type(block) not in (BasicBlock, Bottleneck):
        return []
    layers: dict[str, Any] = dict(block.named_children())
    layers.pop("downsample", None)
    layer_types = {type(layer) for layer in layers.values()} - {nn.Identity}
    if layer_types != {nn.Conv2d, nn.BatchNorm2d, nn.ReLU}:
        return []
    return [(layers[name], layers[name.replace("conv", "bn")]) for name in layers if "conv" in name]


def _fold_norm(conv: Any, norm: Any, dtype: torch.dtype) -> nn.Conv2d:
    """Return `conv` in `dtype` and channels-last layout, with the optional `norm` folded in."""
    if norm is not None:
        conv = fuse_conv_bn_eval(conv, norm)
    return conv.to(dtype=dtype, memory_format=torch.channels_last)


def _fuse_sequence(sequence: nn.Module, dtype: torch.dtype) -> None:
    """Fuse each convolution of `sequence` with the BatchNorm and the ReLU that follow it."""
    children = list(sequence.named_children())
    for index, (name, conv) in enumerate(children):
        if not is_plain_conv(conv):
            continue
        following = children[index + 1 :]
        norm = None
        if following and type(following[0][1]) in (nn.BatchNorm2d, BatchNormAct2d):
            norm_name, norm = following.pop(0)
            activation = getattr(norm, "act", nn.Identity())  # timm's variant includes one
            setattr(sequence, norm_name, activation)
            if type(activation) is not nn.Identity:
                following = [(norm_name, activation)]
        has_relu = bool(following) and type(following[0][1]) is nn.ReLU
        if has_relu:
            setattr(sequence, following[0][0], nn.Identity())
        setattr(sequence, name, FusedConv(_fold_norm(conv, norm, dtype), has_relu))


def fuse_layers(module: nn.Module, dtype: torch.dtype, cpu: bool) -> None:
    """Fuse the layers of `module` in place. Afterwards it can be neither trained nor stored.

    Only layers that are certain to run consecutively are fused.

    Args:
        module: A module in evaluation mode.
        dtype: The type that the convolutions compute in.
        cpu: Whether `module` runs on a CPU, where `StemPool` is faster than torch's pooling.
    """
    if type(module) in _ORDERED_TYPES or _is_plain_sequence(module):
        _fuse_sequence(module, dtype)
    for name, child in list(module.named_children()):
        if is_plain_conv(child):
            child = FusedConv(_fold_norm(child, None, dtype), relu=False)
        elif cpu and _is_stem_pool(child):
            child = StemPool()
        elif conv_norm_pairs := get_conv_norm_pairs(child):
            convs = [_fold_norm(conv, norm, dtype) for conv, norm in conv_norm_pairs]
            child = FusedResidual(convs, dict(child.named_children()).get("downsample"))
        fuse_layers(child, dtype, cpu)
        setattr(module, name, child)


def _run_folded_conv(conv: nn.Conv2d, norm: Any, inputs: Tensor) -> Tensor:
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    weight = conv.weight * scale.view(-1, 1, 1, 1)
    mean = norm.running_mean if conv.bias is None else norm.running_mean - conv.bias
    bias = norm.bias - mean * scale
    return F.conv2d(inputs, weight, bias, conv.stride, conv.padding, conv.dilation, conv.groups)


def run_with_folded_norms(layers: Sequence[Any], features: Tensor) -> Tensor:
    """Run `layers` in order on `features`, folding a ResNet's BatchNorms into its weights.

    The gradients are those of BatchNorm with frozen statistics, without its passes over the
    feature maps.
    """
    if [type(layer) for layer in layers[:2]] == [nn.Conv2d, nn.BatchNorm2d]:
        conv, norm, *layers = layers
        features = _run_folded_conv(conv, norm, features)
    for layer in layers:
        if conv_norm_pairs := get_conv_norm_pairs(layer):
            shortcut = run_with_folded_norms(list(layer.downsample or ()), features)
            for conv, norm in conv_norm_pairs[:-1]:
                features = _run_folded_conv(conv, norm, features).relu_()
            features = _run_folded_conv(*conv_norm_pairs[-1], features).add_(shortcut).relu_()
        elif _is_plain_sequence(layer):
            features = run_with_folded_norms(list(layer), features)
        else:
            features = layer(features)
    return features
