"""Building timm's networks so that they return feature maps, at any image size."""

from collections.abc import Mapping, Sequence
from typing import Any

import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor

from act.models.networks.structure import BLOCK_NETWORK_TYPES

type StateDict = dict[str, Tensor]


def inspect_timm_model(name: str, arguments: Mapping[str, Any]) -> tuple[list[int], dict[str, Any]]:
    """Return the strides of a model's stages, and `arguments` with those for a variable size."""
    with torch.device("meta"):
        network: Any = timm.create_model(name, features_only=True, out_indices=(0,), **arguments)
    size_arguments = {}
    if any(hasattr(module, "dynamic_img_size") for module in network.modules()):  # ViT, EVA
        size_arguments = dict(dynamic_img_size=True)
    elif any(hasattr(module, "dynamic_mask") for module in network.modules()):  # Swin
        size_arguments = dict(strict_img_size=False)
    strides = [stage["reduction"] for stage in network.feature_info.info]
    return strides, {**size_arguments, **arguments}


def _drop_truncated_blocks(network: Any, state: StateDict, prefix: str, *_: Any) -> None:
    """Remove from `state` the stages after the last feature map, which ACT 0.4 stored."""
    prefix += "blocks."
    for key in [key for key in state if key.startswith(prefix)]:
        if int(key.removeprefix(prefix).partition(".")[0]) >= len(network.blocks):
            del state[key]


def create_timm_network(name: str, stage_indices: Sequence[int], **arguments: Any) -> Any:
    """Create a network that returns the maps of these stages, and ends after the last of them."""
    network: Any = timm.create_model(
        name, features_only=True, out_indices=tuple(stage_indices), **arguments
    )
    if isinstance(network, BLOCK_NETWORK_TYPES):  # timm truncates only its other networks
        network.blocks = network.blocks[: max(network.feature_info.get("stage"))]
        network.register_load_state_dict_pre_hook(_drop_truncated_blocks)
    return network


def compute_input_conversion(pretrained_config: Mapping[str, Any], in_channels: int) -> StateDict:
    """Return the affine map from ImageNet's standardisation to that of a model's pretraining.

    Returns:
        "input_scale" and "input_shift", each (`in_channels`, 1, 1), or nothing for the identity.
        Channels after the third take the mean of the three.
    """
    mean = torch.tensor(pretrained_config.get("mean", IMAGENET_DEFAULT_MEAN))
    std = torch.tensor(pretrained_config.get("std", IMAGENET_DEFAULT_STD))
    scale = torch.tensor(IMAGENET_DEFAULT_STD) / std
    shift = (torch.tensor(IMAGENET_DEFAULT_MEAN) - mean) / std
    if (scale == 1).all() and (shift == 0).all():
        return {}
    return {
        key: torch.cat([values, values.mean().repeat(in_channels - 3)]).view(-1, 1, 1)
        for key, values in dict(input_scale=scale, input_shift=shift).items()
    }


def _fill_input_conversion(network: Any, state: StateDict, prefix: str, *_: Any) -> None:
    """Add the identity to a `state` of ACT 0.4, which standardised every input as for ImageNet."""
    state.setdefault(f"{prefix}input_scale", torch.ones_like(network.input_scale))
    state.setdefault(f"{prefix}input_shift", torch.zeros_like(network.input_shift))


def register_input_conversion(network: Any, in_channels: int) -> None:
    """Give `network` the buffers of `compute_input_conversion`, set to the identity."""
    network.register_buffer("input_scale", torch.ones(in_channels, 1, 1))
    network.register_buffer("input_shift", torch.zeros(in_channels, 1, 1))
    network.register_load_state_dict_pre_hook(_fill_input_conversion)
