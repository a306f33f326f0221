"""The backbone networks and arguments that a model file may name."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from act.errors import InputError
from act.models.networks.build import SHALLOW_PREFIX, is_timm_model
from act.registry import COMPONENTS

# MMDetection's and MMRotate's backbones. None reads a file unless `_WEIGHT_SOURCE_KEYS` name one.
_LIBRARY_BACKBONES = """
    ResNet ResNetV1d ResNeXt Res2Net ResNeSt RegNet DetectoRS_ResNet DetectoRS_ResNeXt HRNet
    MobileNetV2 EfficientNet Darknet CSPDarknet CSPNeXt HourglassNet SSDVGG SwinTransformer
    PyramidVisionTransformer PyramidVisionTransformerV2
"""
_LIBRARY_BACKBONE_NAMES = {"ReResNet", *(f"mmdet.{name}" for name in _LIBRARY_BACKBONES.split())}
# The arguments of a backbone, in MMEngine or in timm, that say where its initial weights are.
_WEIGHT_SOURCE_KEYS = {
    *("init_cfg", "pretrained"),
    *("checkpoint_path", "pretrained_cfg", "pretrained_cfg_overlay", "cache_dir"),
}


def remove_weight_sources(detector_config: Mapping[str, Any]) -> dict[str, Any]:
    """Return `detector_config` without the paths and URLs of its backbone's initial weights."""
    backbone = dict(detector_config["backbone"])
    if arguments := backbone.get("arguments"):
        backbone["arguments"] = {
            key: value for key, value in arguments.items() if key not in _WEIGHT_SOURCE_KEYS
        }
    return dict(detector_config, backbone=backbone)


def _is_storable_network(name: str) -> bool:
    is_storable_type = name in COMPONENTS and COMPONENTS[name].stored_as == "detector"
    is_timm_network = is_timm_model(name.removeprefix(SHALLOW_PREFIX))
    return is_storable_type or is_timm_network or name in _LIBRARY_BACKBONE_NAMES


def validate_network_configs(detector_config: Mapping[str, Any], path: Path) -> None:
    """Raise unless the networks that the model file `path` names are known, and read no file."""
    backbone = detector_config["backbone"]
    for component in backbone, detector_config.get("closeups", {}):
        name = component.get("name")
        if name is not None and not _is_storable_network(str(name)):
            raise InputError(
                f"{path} names a backbone outside ACT, timm and MMDetection ({name!r:.80}): if it "
                "is your own, mark it @storable, and import its module first or set "
                "ACT_IMPORTS=MODULE.py. Otherwise upgrade timm"
            )
    arguments = backbone.get("arguments") or {}
    if not isinstance(arguments, dict) or arguments.keys() & _WEIGHT_SOURCE_KEYS:
        raise InputError(
            f"{path} names files outside ACT (backbone.arguments={arguments!r:.80}): give a file "
            "from `act train`"
        )
