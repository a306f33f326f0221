"""The two-stream backbone, which has one branch for each modality, and its one-stream variant."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import torch
from mmrotate.registry import MODELS
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from act.errors import InputError
from act.models.networks.build import build_network, is_timm_model
from act.models.networks.feature_maps import extract_feature_maps
from act.models.networks.structure import find_stem
from act.models.pretrained import load_network_weights

_RESNET_STEM = ["conv1", "bn1"]
# The RoI head's network beside a registered backbone, which need not accept four channels.
_DEFAULT_ROI_NETWORK = "resnet18.tv_in1k"


class Features(NamedTuple):
    """Feature maps (B, C, H, W), finest first: each backbone branch's, and the fused ones."""

    rgb: list[Tensor]
    ir: list[Tensor]
    fused: list[Tensor]

    def slice_batch(self, count: int) -> "Features":
        """Return the features of the first `count` pairs."""
        # Slicing with the channels last keeps the gradients in channels-last layout too.
        return Features._make(
            [level.permute(0, 2, 3, 1)[:count].permute(0, 3, 1, 2) for level in feature_maps]
            for feature_maps in self
        )


def _resolve_frozen_paths(network: nn.Module, frozen: Sequence[str] | None, name: str) -> list[str]:
    """Return the paths of the modules of `network` that `frozen` names."""
    modules = dict(network.named_modules())
    frozen = [frozen] if isinstance(frozen, str) else list(frozen or ())
    if frozen == _RESNET_STEM and not modules.keys() >= set(frozen):
        frozen = ["stem"]
    paths = []
    for path in frozen:
        if path != "stem" and path not in modules:
            raise InputError(
                f"backbone.frozen names '{path}', which is no module of {name}: use 'stem', or "
                f"one of {', '.join(dict(network.named_children()))}"
            )
        paths += find_stem(network) if path == "stem" else [path]
    return paths


@MODELS.register_module()
class TwoStreams(nn.Module):
    """A two-stream backbone: two copies of a network, fused by channel concatenation.

    For another fusion, override `forward` and set `fused_channels`.

    Args:
        name: The name of a timm model, or a registered backbone, such as "mmdet.ResNet".
        strides: The strides of the returned feature maps. A timm network ends after the last.
        frozen_statistics: BatchNorm keeps its pretrained statistics; its affine terms still train.
        frozen: The names of each branch's submodules that do not train. "stem" means the first
            layers of any architecture, and so does ResNet's ("conv1", "bn1").
        arguments: Further arguments of `timm.create_model`, or of the registered backbone.

    Attributes:
        channels: The channel count of each level of one branch.
        fused_channels: The channel count of each fused level.
        modalities: The modalities that have a branch. Each is also the name of its submodule.
    """

    mean: Tensor
    std: Tensor
    modalities: tuple[str, ...] = ("rgb", "ir")

    def __init__(
        self,
        name: str,
        strides: Sequence[int],
        frozen_statistics: bool = False,
        frozen: Sequence[str] | None = (),
        arguments: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.name = name
        self.arguments = dict(arguments or {})
        self.strides = list(strides)
        self.frozen_statistics = frozen_statistics
        self.rgb = build_network(name, strides, self.arguments)
        self.ir = build_network(name, strides, self.arguments)
        self.network_name: str = self.rgb.spec.name  # that of a shallow variant's full network
        self.frozen = _resolve_frozen_paths(self.rgb, frozen, name)
        self.channels = list(self.rgb.layout.channels)
        self.fused_channels = [2 * channels for channels in self.channels]
        for key, values in (("mean", IMAGENET_DEFAULT_MEAN), ("std", IMAGENET_DEFAULT_STD)):
            self.register_buffer(key, 255 * torch.tensor(values).view(3, 1, 1), persistent=False)
        for module in self._get_frozen_modules():
            module.requires_grad_(False)

    def _get_frozen_modules(self) -> list[nn.Module]:
        return [
            self.get_submodule(f"{modality}.{child_name}")
            for modality in self.modalities
            for child_name in self.frozen
        ]

    def load_pretrained(self, file: str | None = None) -> None:
        """Initialise every branch with pretrained weights, downloaded or read from `file`."""
        first, *others = map(self.get_submodule, self.modalities)
        load_network_weights(first, file)
        for network in others:
            network.load_state_dict(first.state_dict())

    def build_roi_network(self, name: str | None, stride: int, in_channels: int) -> Any:
        """Build the timm network `name`, by default a branch's, with one map at `stride`."""
        branch_name = self.network_name
        name = name or (branch_name if is_timm_model(branch_name) else _DEFAULT_ROI_NETWORK)
        arguments = self.arguments if name == branch_name else {}
        return build_network(name, [stride], dict(arguments, in_chans=in_channels))

    def train(self, mode: bool = True) -> Self:
        """Set the training mode. Frozen modules and frozen BatchNorms stay in evaluation mode."""
        super().train(mode)
        for module in self._get_frozen_modules():
            module.eval()
        if self.frozen_statistics:
            for module in self.modules():
                if isinstance(module, nn.BatchNorm2d | nn.SyncBatchNorm):
                    module.eval()
        return self

    def normalise(self, images: Tensor) -> Tensor:
        """Standardise `images` (B, 3, H, W), from 0 to 255, with ImageNet's mean and std."""
        if torch.compiler.is_exporting():  # a graph's input is planar, and stays so
            return (images - self.mean) / self.std
        # This works on entire rows, because broadcasting over three channels is not vectorised.
        pixels = images.permute(0, 2, 3, 1)
        mean, std = (values.flatten().repeat(images.shape[3]) for values in (self.mean, self.std))
        rows = (pixels.flatten(2).float() - mean).div_(std)
        return rows.view(pixels.shape).permute(0, 3, 1, 2)

    def forward(self, rgb: Tensor, ir: Tensor) -> Features:
        """Extract the features of images (B, 3, H, W), from 0 to 255."""
        rgb_maps = extract_feature_maps(self.rgb, self.normalise(rgb))
        ir_maps = extract_feature_maps(self.ir, self.normalise(ir))
        fused_maps = [torch.cat(level, 1) for level in zip(rgb_maps, ir_maps, strict=True)]
        return Features(rgb_maps, ir_maps, fused_maps)


@MODELS.register_module()
class OneStream(TwoStreams):
    """A single-modality backbone: the `TwoStreams` branch of `modality`, "rgb" or "ir"."""

    def __init__(
        self,
        modality: str,
        name: str,
        strides: Sequence[int],
        frozen_statistics: bool = False,
        frozen: Sequence[str] | None = (),
        arguments: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(name, strides, frozen_statistics, frozen, arguments)
        unused_modality = {"rgb": "ir", "ir": "rgb"}[modality]
        delattr(self, unused_modality)
        self.modalities = (modality,)
        self.fused_channels = self.channels

    def forward(self, rgb: Tensor, ir: Tensor) -> Features:
        """Extract one modality's feature maps, and return them in all three fields."""
        (modality,) = self.modalities
        images = rgb if modality == "rgb" else ir
        feature_maps = extract_feature_maps(self.get_submodule(modality), self.normalise(images))
        return Features(feature_maps, feature_maps, feature_maps)


def build_single_stream_config(backbone: Mapping[str, Any], modality: str) -> dict[str, Any]:
    """Build the config of a `OneStream` that is the `modality` branch of the config `backbone`."""
    shared_keys = ("name", "strides", "frozen", "frozen_statistics", "arguments")
    settings = {key: value for key, value in backbone.items() if key in shared_keys}
    return dict(settings, type="OneStream", modality=modality)
