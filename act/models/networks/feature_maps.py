"""Running any backbone network on images of any size, with feature maps in one convention.

The convention: the map of an H×W image at stride s is (B, C, ⌈H / s⌉, ⌈W / s⌉), and its first
cell starts at the image's top left corner.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from act.errors import InputError

_PROBE_HEIGHT = 49
_PROBE_WIDTH = 83


class FeatureLayout(NamedTuple):
    """How a network's outputs become feature maps. It is the network's attribute `layout`.

    Attributes:
        output_indices: The index of each feature map among the network's outputs.
        strides, channels: The stride and the channel count of each feature map.
        is_nhwc: Whether the outputs are (B, H, W, C).
        size_divisor: The images' height and width are padded to multiples of this.
    """

    output_indices: Sequence[int]
    strides: Sequence[int]
    channels: Sequence[int]
    is_nhwc: bool = False
    size_divisor: int = 1


def _pad_images(images: Tensor, size_divisor: int) -> Tensor:
    rows, columns = (-length % size_divisor for length in images.shape[2:])
    return F.pad(images, (0, columns, 0, rows)) if rows or columns else images


def prepare_images(network: Any, images: Tensor) -> Tensor:
    """Convert `images` (B, C, H, W), standardised as for ImageNet, to the input of `network`."""
    if hasattr(network, "input_scale"):
        images = images * network.input_scale + network.input_shift
    return _pad_images(images, network.layout.size_divisor)


def crop_feature_map(feature_map: Tensor, images: Tensor, stride: int) -> Tensor:
    """Remove the cells of `feature_map` (B, C, H, W) that cover only the padding of `images`."""
    height, width = (-(-length // stride) for length in images.shape[2:])
    is_padded = feature_map.shape[2:] != (height, width)
    return feature_map[:, :, :height, :width] if is_padded else feature_map


def _select_outputs(outputs: Sequence[Tensor], layout: FeatureLayout) -> list[Tensor]:
    selected = [outputs[index] for index in layout.output_indices]
    return [output.permute(0, 3, 1, 2) for output in selected] if layout.is_nhwc else selected


def extract_feature_maps(network: Any, images: Tensor) -> list[Tensor]:
    """Run a result of `build_network` on `images` (B, C, H, W), standardised as for ImageNet."""
    layout = network.layout
    feature_maps = _select_outputs(network(prepare_images(network, images)), layout)
    return [
        crop_feature_map(feature_map, images, stride)
        for feature_map, stride in zip(feature_maps, layout.strides, strict=True)
    ]


@torch.no_grad()
def run_on_zeros(network: Any, shape: Sequence[int], size_divisor: int = 1) -> Sequence[Tensor]:
    """Return the outputs for a padded zero image (C, H, W). No weight or statistic changes."""
    images = _pad_images(torch.zeros(1, *shape), size_divisor)
    network.eval()
    try:
        return network(images.contiguous(memory_format=torch.channels_last))
    finally:
        network.train()


def freeze_unused_parameters(network: Any, in_channels: int) -> None:
    """Freeze the parameters that no feature map depends on, which would stall a distributed run."""
    if not torch.is_grad_enabled():
        return
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    network.eval()
    feature_maps = extract_feature_maps(network, torch.zeros(1, in_channels, 1, 1))
    network.train()
    total = torch.stack([feature_map.sum() for feature_map in feature_maps]).sum()
    if total.requires_grad:
        gradients = torch.autograd.grad(total, parameters, allow_unused=True)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.requires_grad_(gradient is not None)


def _check_layout(network: Any, layout: FeatureLayout, in_channels: int) -> None:
    """Raise unless `network` gives maps in the convention, for a small and a larger image."""
    divisor = layout.size_divisor
    for size in (1, 1), (_PROBE_HEIGHT, max(_PROBE_WIDTH, divisor + 1)):
        outputs = _select_outputs(run_on_zeros(network, (in_channels, *size), divisor), layout)
        height, width = (math.ceil(length / divisor) * divisor for length in size)
        for output, stride, channels in zip(outputs, layout.strides, layout.channels, strict=True):
            expected = channels, math.ceil(height / stride), math.ceil(width / stride)
            if output.shape[1:] != expected:
                raise ValueError(
                    f"for a {width}×{height} image, its map at stride {stride} has the shape "
                    f"{tuple(output.shape[1:])}, not {expected}"
                )


def find_size_divisor(
    network: Any, layout: FeatureLayout, in_channels: int, candidates: Iterable[int]
) -> int:
    """Return the smallest of `candidates` with which `network` follows the convention."""
    for divisor in sorted(set(candidates)):
        try:
            _check_layout(network, layout._replace(size_divisor=divisor), in_channels)
        except Exception as error:  # networks reject a size with unrelated exception types
            reason = str(error).partition("\n")[0][:160] or type(error).__name__
        else:
            return divisor
    raise InputError(
        f"it gives no aligned feature maps for images of variable size ({reason}): choose another "
        "network"
    )
