"""Loading the pretrained weights of backbone networks."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmengine.logging import print_log
from timm.models import load_state_dict
from torch import Tensor, nn

from act.errors import InputError
from act.models.networks.pyramid import SimplePyramid
from act.models.networks.structure import BLOCK_NETWORK_TYPES
from act.models.networks.timm_networks import compute_input_conversion, create_timm_network
from act.runtime.hub import limit_hub_timeouts


def _find_weight_file(name: str, path: str | None) -> str | None:
    """Return `path`, or the file of the network `name` if `path` is a directory."""
    return str(Path(path) / f"{name}.safetensors") if path and Path(path).is_dir() else path


@contextmanager
def load_pretrained_weights(name: str, path: str | None) -> Iterator[dict[str, Any]]:
    """Yield the `timm.create_model` arguments that download the weights, or read them from `path`.

    Any exception in the block becomes an `InputError` about the weights of the model `name`.
    """
    limit_hub_timeouts()
    file = _find_weight_file(name, path)
    timm_logger = logging.getLogger("timm")  # it would warn that the classifier is not loaded
    log_level = timm_logger.level
    timm_logger.setLevel(logging.ERROR)
    try:
        yield dict(pretrained=True, pretrained_cfg_overlay=dict(file=file) if file else None)
    except Exception as error:  # the hub, safetensors and torch raise unrelated exception types
        raise InputError(
            f"cannot load the weights of {name} from {file or 'huggingface.co'} "
            f"({str(error)[:100]}): download model.safetensors from "
            f"https://huggingface.co/timm/{name} and pass it as --pretrained FILE. For several "
            "networks, pass a directory that holds each as NAME.safetensors"
        ) from None
    finally:
        timm_logger.setLevel(log_level)


def _select_weights(network: nn.Module, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the `weights` that belong to `network`. Raise if they lack one of its parameters."""
    for key, _ in network.named_parameters():
        if key not in weights:
            raise ValueError(f"the file has no tensor '{key}'")
    return {key: weights[key] for key in network.state_dict() if key in weights}


def _load_timm_weights(network: Any, path: str | None) -> None:
    name, arguments, stage_indices = network.spec
    with load_pretrained_weights(name, path) as weight_arguments:
        pretrained = create_timm_network(name, stage_indices, **arguments, **weight_arguments)
        if (file := _find_weight_file(name, path)) and isinstance(network, BLOCK_NETWORK_TYPES):
            _select_weights(network, load_state_dict(file))  # timm accepts any file for these
        network.load_state_dict(_select_weights(network, pretrained.state_dict()))


def _load_registered_weights(network: Any, path: str | None) -> None:
    name, arguments, _ = network.spec
    file = _find_weight_file(name, path)
    if not file and not (arguments.get("init_cfg") or arguments.get("pretrained")):
        print_log(
            f"{name} starts from random weights. To load pretrained ones, pass --pretrained FILE, "
            "or set backbone.arguments.init_cfg.",
            "current",
            level=logging.WARNING,
        )
    try:
        if file:
            weights = {k.removeprefix("backbone."): v for k, v in load_state_dict(file).items()}
            network.load_state_dict(_select_weights(network, weights), strict=False)
        elif hasattr(network, "init_weights"):
            network.init_weights()
    except Exception as error:  # downloads, safetensors and torch raise unrelated exception types
        raise InputError(
            f"cannot load the weights of {name} from {file or 'backbone.arguments.init_cfg'} "
            f"({str(error)[:100]}): pass its checkpoint as --pretrained FILE, or set "
            "model.pretrained=False"
        ) from None


def load_network_weights(network: Any, path: str | None) -> None:
    """Initialise a result of `build_network` with pretrained weights, and their input statistics.

    Args:
        path: A weight file, or a directory that holds NAME.safetensors. By default timm downloads
            the weights, and a registered network follows its `init_cfg`.
    """
    body = network.network if isinstance(network, SimplePyramid) else network
    if body.spec.stage_indices is None:
        _load_registered_weights(body, path)
    else:
        _load_timm_weights(body, path)
    if hasattr(network, "input_scale"):
        conversion = compute_input_conversion(body.pretrained_cfg, len(network.input_scale))
        network.load_state_dict(conversion, strict=False)
