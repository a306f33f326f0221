"""Finding the stem and the stages of a backbone network, whatever its architecture."""

from typing import Any

from timm.models import EfficientNetFeatures, FeatureListNet, MobileNetV3Features
from timm.models.resnet import BasicBlock, Bottleneck
from torch import nn

from act.errors import InputError

# timm's feature networks that consist of a stem and `blocks`, a sequence of stages.
BLOCK_NETWORK_TYPES = EfficientNetFeatures, MobileNetV3Features
_MAX_STEM_LAYER_COUNT = 5  # convolutions and linear layers; ResNet-D has 3, and HGNet 5


def _count_weight_layers(module: nn.Module) -> int:
    return sum(parameter.ndim > 1 for parameter in module.parameters())


def find_stem(network: nn.Module) -> list[str]:
    """Return the paths of the stem's modules: the first layers, and the normalisation after them.

    For a ResNet these are conv1 and bn1, and for a transformer the patch embedding.
    """
    children = [(name, child) for name, child in network.named_children() if [*child.parameters()]]
    if "stem" in dict(children):
        return ["stem"]
    for index, (name, child) in enumerate(children):
        layer_count = _count_weight_layers(child)
        if layer_count > _MAX_STEM_LAYER_COUNT:
            return [f"{name}.{path}" for path in find_stem(child)]
        if layer_count:
            following = children[index + 1 : index + 2]
            return [name, *(name for name, norm in following if not _count_weight_layers(norm))]
    return []


def keep_first_blocks(network: nn.Module) -> None:
    """Remove all but the first residual block from each stage of a timm ResNet."""
    stages = [
        stage
        for stage in network.children()
        if isinstance(stage, nn.Sequential) and isinstance(stage[0], BasicBlock | Bottleneck)
    ]
    if not stages:
        raise InputError("only timm's ResNets have a shallow variant: remove the prefix")
    for stage in stages:
        del stage[1:]


def split_stages(network: Any) -> list[list[nn.Module]] | None:
    """Return the layers that lead from one output of `network` to the next, in order.

    The first list starts at the images. The result is None unless the network is a plain sequence.
    """
    if isinstance(network, FeatureListNet):
        layers = list(network.values())
        ends = [index + 1 for index, name in enumerate(network) if name in network.return_layers]
    elif isinstance(network, BLOCK_NETWORK_TYPES) and network.feature_hooks is None:
        stem = [layer for name, layer in network.named_children() if name != "blocks"]
        layers = [*stem, *network.blocks]
        ends = [len(stem) + stage for stage in network.feature_info.get("stage")]
    else:
        return None
    return [layers[start:end] for start, end in zip([0, *ends], ends, strict=False)]
