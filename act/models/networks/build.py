"""Building one branch of a backbone by name, from timm or from MMRotate's registry."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import timm
from mmrotate.registry import MODELS

from act.errors import InputError, prefix_errors
from act.models.networks.feature_maps import (
    FeatureLayout,
    find_size_divisor,
    freeze_unused_parameters,
    run_on_zeros,
)
from act.models.networks.pyramid import SimplePyramid
from act.models.networks.structure import keep_first_blocks, split_stages
from act.models.networks.timm_networks import (
    compute_input_conversion,
    create_timm_network,
    inspect_timm_model,
    register_input_conversion,
)
from act.registry import build_component, register_all_components

_PYRAMID_STRIDES = {2, 4, 8, 16, 32, 64}
SHALLOW_PREFIX = "shallow_"
_PROBE_SIDE = 128  # of the image that shows a registered network's strides


class NetworkSpec(NamedTuple):
    """What a network was built from. It is the network's attribute `spec`.

    Attributes:
        name: The name of a timm model, or a type in MMRotate's `MODELS`.
        arguments: Further arguments of `timm.create_model`, or of that type's constructor.
        stage_indices: The timm stages that the network returns. None for a registered type.
    """

    name: str
    arguments: Mapping[str, Any]
    stage_indices: Sequence[int] | None = None


class _Stages(NamedTuple):
    """The indices of the stages that give a detector's maps, and whether a pyramid follows."""

    indices: list[int]
    needs_pyramid: bool


# The results of the slower inspections, by the `repr` of their inputs.
_timm_inspections: dict[str, tuple[list[int], dict[str, Any]]] = {}
_size_divisors: dict[str, int] = {}


def is_timm_model(name: str) -> bool:
    """Return whether `name` is one of timm's own models, and not a path or a hub address."""
    return not {"/", ":"} & set(name) and timm.is_model(name)


def _select_stages(available: Sequence[int], strides: Sequence[int], remedy: str) -> _Stages:
    if set(strides) <= set(available) and len(set(available)) > 1:
        return _Stages([available.index(stride) for stride in strides], False)
    has_fine_stages = len(set(available)) > 1 and min(available) < 16
    if has_fine_stages or not set(strides) <= _PYRAMID_STRIDES:
        raise InputError(
            f"the detector needs feature maps at strides {list(strides)}, but it has "
            f"{sorted(set(available))}: change {remedy}"
        )
    finest_stages = [index for index, stride in enumerate(available) if stride == min(available)]
    return _Stages(finest_stages[-1:], True)


def _build_timm_network(
    name: str, strides: Sequence[int], arguments: Mapping[str, Any]
) -> tuple[Any, FeatureLayout, bool]:
    key = repr((name, arguments))
    if key not in _timm_inspections:
        _timm_inspections[key] = inspect_timm_model(name, arguments)
    available, arguments = _timm_inspections[key]
    stages = _select_stages(available, strides, "backbone.name or backbone.strides")
    network = create_timm_network(name, stages.indices, **arguments)
    network.spec = NetworkSpec(name, arguments, stages.indices)
    info = network.feature_info
    is_nhwc = getattr(network, "output_fmt", None) == "NHWC"
    layout = FeatureLayout(range(len(stages.indices)), info.reduction(), info.channels(), is_nhwc)
    return network, layout, stages.needs_pyramid


def _build_registered_network(
    name: str, strides: Sequence[int], arguments: Mapping[str, Any]
) -> tuple[Any, FeatureLayout, bool]:
    network = build_component(MODELS, dict(deepcopy(arguments), type=name))
    network.spec = NetworkSpec(name, arguments)
    outputs = run_on_zeros(network, (3, _PROBE_SIDE, _PROBE_SIDE))
    if not isinstance(outputs, list | tuple) or any(output.ndim != 4 for output in outputs):
        raise InputError("its `forward` must return a list of feature maps (B, C, H, W)")
    available = [round(_PROBE_SIDE / output.shape[2]) for output in outputs]
    indices, needs_pyramid = _select_stages(
        available, strides, "backbone.arguments.out_indices or backbone.strides"
    )
    channels = [outputs[index].shape[1] for index in indices]
    layout = FeatureLayout(indices, [available[index] for index in indices], channels)
    return network, layout, needs_pyramid


def _build_network(name: str, strides: Sequence[int], arguments: Mapping[str, Any]) -> Any:
    build = _build_timm_network if is_timm_model(name) else _build_registered_network
    network, layout, needs_pyramid = build(name, strides, arguments)
    pretrained_config = getattr(network, "pretrained_cfg", {})
    training_side = pretrained_config.get("input_size", [64])[-1]
    # Window attention without padding needs a multiple of half or all of the pretraining size.
    divisors = [1, max(strides), 32, 64, training_side // 2, training_side]
    if needs_pyramid:
        network = SimplePyramid(network, layout.channels[0], layout.strides[0], strides)
        network.spec = network.network.spec
        layout = FeatureLayout(range(len(strides)), list(strides), network.channels)
        divisors = [factor * max(network.stride, *strides) for factor in (1, 2, 4)]
    in_channels = arguments.get("in_chans", 3)
    key = repr((name, list(strides), arguments))
    if key not in _size_divisors:
        _size_divisors[key] = find_size_divisor(network, layout, in_channels, divisors)
    network.layout = layout._replace(size_divisor=_size_divisors[key])
    if split_stages(network) is None:  # a sequence of stages ends at its last feature map
        freeze_unused_parameters(network, in_channels)
    if compute_input_conversion(pretrained_config, in_channels):
        register_input_conversion(network, in_channels)
    return network


def _is_registered(name: str) -> bool:
    if name not in MODELS.module_dict:
        register_all_components()
    scope, _, class_name = name.rpartition(".")
    # `MODELS.get` would import any other dotted name as a module.
    return scope in ("", "mmdet") and class_name.isidentifier() and MODELS.get(name) is not None


def build_network(name: str, strides: Sequence[int], arguments: Mapping[str, Any]) -> Any:
    """Build a network for `extract_feature_maps`, with random weights.

    Args:
        name, arguments: See `NetworkSpec`. With the prefix "shallow_", a ResNet keeps only the
            first block of each stage, and still starts from that ResNet's pretrained weights.
        strides: The strides of its feature maps. A network without fine maps, such as a plain
            vision transformer, gets a `SimplePyramid`.

    Raises:
        InputError: The network cannot be built, or cannot give these maps at every image size.
    """
    if isinstance(name, str) and name.startswith(SHALLOW_PREFIX):
        network = build_network(name.removeprefix(SHALLOW_PREFIX), strides, arguments)
        with prefix_errors(f"cannot use the backbone {name}"):
            keep_first_blocks(network)
        return network
    if not (isinstance(name, str) and (is_timm_model(name) or _is_registered(name))):
        raise InputError(
            f"backbone.name is {name!r}: expected the name of a timm model, such as "
            "convnext_tiny.fb_in22k, or a registered backbone, such as mmdet.ResNet"
        )
    with prefix_errors(f"cannot use the backbone {name}"):
        try:
            return _build_network(name, strides, arguments)
        except InputError:
            raise
        except Exception as error:  # a library's or a user's constructor can raise anything
            raise InputError(
                f"{type(error).__name__}: {error!s:.200}: change backbone.name or "
                "backbone.arguments"
            ) from None
