"""C²Former's backbone: two networks with cross-modal attention after every stage."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from mmrotate.registry import MODELS
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from act.errors import InputError
from act.models.layer_fusion import run_with_folded_norms
from act.models.networks.feature_maps import crop_feature_map, prepare_images, run_on_zeros
from act.models.networks.structure import split_stages
from act.models.streams import Features, TwoStreams
from act.ops import attention, make_cell_grid

_CHANNELS_PER_HEAD = 32


class Moments(NamedTuple):
    """A feature map (B, C, H, W) after InstanceNorm, and its mean and unbiased std (B, C, 1, 1)."""

    normalised: Tensor
    mean: Tensor
    std: Tensor


def compute_moments(features: Tensor) -> Moments:
    """Compute the moments of `features` (B, C, H, W) in its dtype. torch sums in float32."""
    cell_count = features.shape[2] * features.shape[3]
    mean = features.mean((2, 3), keepdim=True)
    centred = features - mean
    variance = (centred * centred).mean((2, 3), keepdim=True).float()
    # The epsilon keeps the gradient finite on a constant feature map.
    std = (variance * (cell_count / max(cell_count - 1, 1)) + 1e-12).sqrt()
    normalised = centred * (variance + 1e-5).rsqrt().to(features.dtype)
    return Moments(normalised, mean, std.to(features.dtype))


def normalise_modality(content: Moments, reference: Moments, gain: Tensor, shift: Tensor) -> Tensor:
    """Compute InstanceNorm(content)·(std(reference) + gain) + mean(reference) + shift."""
    return torch.addcmul(reference.mean + shift, content.normalised, reference.std + gain)


def _split_heads(features: Tensor) -> Tensor:
    """Reshape (B, C, H, W) to (B, heads, H·W, channels per head)."""
    tokens = features.permute(0, 2, 3, 1).contiguous().flatten(1, 2)
    return tokens.unflatten(2, (-1, _CHANNELS_PER_HEAD)).transpose(1, 2)


def _merge_heads(tokens: Tensor, size: Sequence[int]) -> Tensor:
    """Invert `_split_heads`, for a feature map whose (H, W) is `size`."""
    return tokens.transpose(1, 2).reshape(len(tokens), *size, -1).permute(0, 3, 1, 2)


class OffsetSampler(nn.Module):
    """A deformable sampler: IR on a grid of stride 3, and RGB on that grid plus predicted offsets.

    Args:
        width: The channel count of each input.
        groups: The number of channel groups. Each has separate offsets.
        kernel_size: The kernel size of the offset network.
    """

    def __init__(self, width: int, groups: int, kernel_size: int) -> None:
        super().__init__()
        self.groups = groups
        group_width = width // groups
        self.mix = nn.Conv2d(2 * width, width, 1)
        self.depthwise = nn.Conv2d(
            group_width, group_width, kernel_size, 3, kernel_size // 2, groups=group_width
        )
        self.norm = nn.LayerNorm(group_width)
        self.out = nn.Conv2d(group_width, 2, 1, bias=False)

    def _split_groups(self, features: Tensor) -> Tensor:
        """Reshape (B, C, H, W) to (B·groups, C / groups, H, W)."""
        return features.unflatten(1, (self.groups, -1)).flatten(0, 1)

    def _predict_offsets(self, rgb: Tensor, ir: Tensor) -> Tensor:
        """Return x and y offsets (B·groups, rows, columns, 2), from −1 to 1 cells of the grid."""
        hidden = self._split_groups(self.mix(torch.cat([rgb, ir], 1)))
        # On a CPU, this layer's backward pass is many times slower in bfloat16.
        with torch.autocast(hidden.device.type, enabled=False):
            hidden = self.depthwise(hidden.to(torch.float32, memory_format=torch.channels_last))
        hidden = F.gelu(self.norm(hidden.permute(0, 2, 3, 1))).permute(0, 3, 1, 2)
        return self.out(hidden).float().tanh().permute(0, 2, 3, 1).flip(-1)  # `out` gives y, x

    def forward(self, rgb: Tensor, ir: Tensor) -> tuple[Tensor, Tensor]:
        """Sample both feature maps (B, `width`, H, W) to (B, `width`, ⌈H / 3⌉, ⌈W / 3⌉)."""
        offsets = self._predict_offsets(rgb, ir)
        centres = make_cell_grid(offsets.shape[1], offsets.shape[2], rgb.device) + 0.5
        grid_size = centres[-1, -1] + 0.5
        rgb_grid = 2 * (centres + offsets) / grid_size - 1
        ir_grid = (2 * centres / grid_size - 1).expand(len(ir), -1, -1, -1)
        rgb_samples = F.grid_sample(self._split_groups(rgb).float(), rgb_grid, align_corners=True)
        ir_samples = F.grid_sample(ir.float(), ir_grid, align_corners=True)
        return rgb_samples.reshape(ir_samples.shape), ir_samples


class CrossAttention(nn.Module):
    """The half of a `CrossModalBlock` that updates one modality from the other, its reference."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.reduce = nn.Conv2d(channels, width, 1)
        self.expand = nn.Conv2d(width, channels, 1)
        self.query, self.key, self.value, self.out = (nn.Conv2d(width, width, 1) for _ in range(4))
        self.style, self.gain, self.shift = (nn.Conv2d(width, width, 3, 1, 1) for _ in range(3))
        for parameter in (*self.gain.parameters(), *self.shift.parameters()):
            nn.init.zeros_(parameter)

    def forward(
        self, content: Moments, reference: Moments, reference_features: Tensor, samples: Tensor
    ) -> Tensor:
        """Return the residual (B, `channels`, H, W) of the updated modality.

        Args:
            content, reference: The moments of the two modalities' features after `reduce`.
            reference_features: The reference's features after `reduce`, (B, `width`, H, W).
            samples: The reference's result of `OffsetSampler`, which gives the keys and values.
        """
        style = self.style(reference_features).relu_()
        normalised = normalise_modality(content, reference, self.gain(style), self.shift(style))
        projections = self.query(normalised), self.key(samples), self.value(samples)
        attended = attention(*map(_split_heads, projections))
        return self.expand(self.out(_merge_heads(attended, style.shape[2:]))).relu_()


class CrossModalBlock(nn.Module):
    """Cross-modal attention in both directions, computed on `width` channels."""

    def __init__(self, channels: int, width: int, groups: int, kernel_size: int) -> None:
        super().__init__()
        self.offset = OffsetSampler(width, groups, kernel_size)
        self.to_rgb = CrossAttention(channels, width)
        self.to_ir = CrossAttention(channels, width)

    def forward(self, rgb: Tensor, ir: Tensor) -> tuple[Tensor, Tensor]:
        """Return the updated RGB and IR feature maps, each (B, `channels`, H, W)."""
        reduced_rgb = self.to_rgb.reduce(rgb).relu_()
        reduced_ir = self.to_ir.reduce(ir).relu_()
        rgb_samples, ir_samples = self.offset(reduced_rgb, reduced_ir)
        rgb_moments = compute_moments(reduced_rgb)
        ir_moments = compute_moments(reduced_ir)
        return (
            rgb + self.to_rgb(rgb_moments, ir_moments, reduced_ir, ir_samples),
            ir + self.to_ir(ir_moments, rgb_moments, reduced_rgb, rgb_samples),
        )


def _has_separable_stages(network: Any) -> bool:
    """Return whether `network` is a sequence of stages, each of which passes on one tensor."""
    stages = split_stages(network)
    if stages is None:
        return False
    outputs: list[object] = []
    handles = [
        stage[-1].register_forward_hook(lambda _, __, output: outputs.append(output))
        for stage in stages
    ]
    run_on_zeros(network, (3, 1, 1), network.layout.size_divisor)
    for handle in handles:
        handle.remove()
    return all(isinstance(output, Tensor) for output in outputs)


@MODELS.register_module()
class ExchangingStreams(TwoStreams):
    """The C²Former backbone: two timm networks with a `CrossModalBlock` after each stage.

    It returns stages 2 to 4, fused by addition. `TwoStreams` describes the other arguments.

    Args:
        widths: Each block's attention width d, a multiple of 32.
        groups: Each block's number of offset groups.
        kernels: The kernel size of each block's offset network.
    """

    def __init__(
        self,
        name: str,
        widths: Sequence[int] = (96, 192, 384, 768),
        groups: Sequence[int] = (1, 2, 3, 6),
        kernels: Sequence[int] = (9, 7, 5, 3),
        frozen_statistics: bool = True,
        frozen: Sequence[str] | None = (),
        arguments: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(name, (4, 8, 16, 32), frozen_statistics, frozen, arguments)
        if not _has_separable_stages(self.rgb):
            raise InputError(
                f"ExchangingStreams runs attention between four stages, and {name} is not a "
                "sequence of stages: use a ResNet, ConvNeXt, EfficientNet, Swin or PVT from timm, "
                "or backbone.type=TwoStreams"
            )
        self.exchanges = nn.ModuleList(
            CrossModalBlock(*settings)
            for settings in zip(self.channels, widths, groups, kernels, strict=True)
        )
        self.strides = self.strides[1:]
        self.channels = self.channels[1:]
        self.fused_channels = self.channels

    def _run_stage(self, branch: Any, stage: int, features: Tensor) -> Tensor:
        """Run `stage`, from 1 to 4, of one network on (B, C, H, W). Stage 1 includes the stem."""
        stages = split_stages(branch)
        assert stages is not None
        layers = stages[stage - 1]
        if not branch.layout.is_nhwc:
            return self._run_layers(layers, stage, features)
        inputs = features if stage == 1 else features.permute(0, 2, 3, 1)
        return self._run_layers(layers, stage, inputs).permute(0, 3, 1, 2)

    def _run_layers(self, layers: list[nn.Module], stage: int, features: Tensor) -> Tensor:
        # On a CPU, passes over the first stages' large feature maps dominate memory and time.
        should_fold = features.is_cpu and self.frozen_statistics and torch.is_grad_enabled()
        if should_fold and stage == 1:
            return checkpoint(run_with_folded_norms, layers, features, use_reentrant=False)
        if should_fold and stage == 2:
            return run_with_folded_norms(layers, features)
        for layer in layers:
            features = layer(features)
        return features

    def forward(self, rgb: Tensor, ir: Tensor) -> Features:
        """Extract the features of images (B, 3, H, W), from 0 to 255, at strides 8, 16 and 32."""
        images = rgb
        rgb = prepare_images(self.rgb, self.normalise(rgb))
        ir = prepare_images(self.ir, self.normalise(ir))
        rgb_maps, ir_maps = [], []
        for stage, block in enumerate(self.exchanges, 1):
            rgb = self._run_stage(self.rgb, stage, rgb)
            ir = self._run_stage(self.ir, stage, ir)
            rgb, ir = block(rgb, ir)
            if stage > 1:
                rgb_maps.append(crop_feature_map(rgb, images, self.strides[stage - 2]))
                ir_maps.append(crop_feature_map(ir, images, self.strides[stage - 2]))
        fused_maps = [rgb_map + ir_map for rgb_map, ir_map in zip(rgb_maps, ir_maps, strict=True)]
        return Features(rgb_maps, ir_maps, fused_maps)
