"""The optimizer and its parameter groups."""

from typing import Any

import torch
from mmengine.config import Config
from mmengine.optim import OptimWrapper
from mmrotate.registry import OPTIM_WRAPPER_CONSTRUCTORS, OPTIMIZERS
from torch import Tensor

from act.datasets.sampler import validate_counts
from act.errors import InputError
from act.models.networks.pyramid import SimplePyramid
from act.models.semi_supervised.act import AlignedConsensusTeaching


def get_micro_batch_count(config: Config) -> int:
    """Return the number of batches whose gradients each process accumulates in a step."""
    count = config.optim_wrapper.get("accumulative_counts", 1)
    validate_counts({"optim_wrapper.accumulative_counts": count})
    return count


def can_skip_on_device(optimizer: torch.optim.Optimizer) -> bool:
    """Return whether `update_weights` accepts a `skip_flag` for `optimizer`."""
    # Skipping the first update of fused SGD would leave its momentum uninitialised.
    return bool(optimizer.state) and all(group.get("fused") for group in optimizer.param_groups)


def update_weights(optim_wrapper: OptimWrapper, skip_flag: Tensor | None = None) -> None:
    """Clip the gradients and run the optimizer. `OptimWrapper.step` would wait for their norm.

    Args:
        skip_flag: A scalar on the device. If it is 1, the weights and the state do not change.
    """
    optimizer = optim_wrapper.optimizer
    if optim_wrapper.clip_grad_kwargs:
        parameters = [p for group in optimizer.param_groups for p in group["params"]]
        optim_wrapper.clip_func(parameters, **optim_wrapper.clip_grad_kwargs)
    # Fused optimizers read this attribute, which `torch.amp.GradScaler` sets in the same way.
    optimizer.found_inf = None if skip_flag is None else skip_flag.float()
    try:
        optimizer.step()
    finally:
        del optimizer.found_inf


def _supports_fused_update(optimizer_config: dict[str, Any]) -> bool:
    has_conflicting_key = "foreach" in optimizer_config or "dampening" in optimizer_config
    return optimizer_config["type"] in ("SGD", "Adam", "AdamW") and not has_conflicting_key


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class BackboneAndRest:
    """An optimizer constructor with parameter groups for the pretrained networks, and the rest.

    MMEngine's constructor makes a group of every tensor, which defeats fused optimizers.

    Args:
        optim_wrapper_cfg: The config section `optim_wrapper`.
        paramwise_cfg: `backbone_rate` multiplies the learning rate of the backbone and of the RoI
            refinement head. `transformer_rate` further multiplies that of a plain vision
            transformer, whose pretrained features a ResNet's rate destroys.
    """

    def __init__(self, optim_wrapper_cfg: dict[str, Any], paramwise_cfg: Any = None) -> None:
        self.config = dict(optim_wrapper_cfg)
        settings = dict(paramwise_cfg or {})
        self.backbone_lr_factor = settings.pop("backbone_rate", 1.0)
        self.transformer_lr_factor = settings.pop("transformer_rate", 0.05)
        if settings:
            raise InputError(
                f"unknown config key 'optim_wrapper.paramwise_cfg.{min(settings)}': "
                "use backbone_rate or transformer_rate"
            )

    def __call__(self, model: AlignedConsensusTeaching) -> OptimWrapper:
        """Return the optimizer of `model`'s trainable parameters."""
        config = self.config["optimizer"]
        pretrained = set(model.student.backbone.parameters())
        if model.student.closeups:
            pretrained.update(model.student.closeups.parameters())
        transformer: set[Tensor] = set()
        for module in model.student.modules():
            if isinstance(module, SimplePyramid):  # its own layers start at random
                pretrained.difference_update(module.parameters())
                transformer.update(module.network.parameters())
        trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
        backbone_lr = config["lr"] * self.backbone_lr_factor
        groups = [
            dict(params=[p for p in trainable if p not in pretrained and p not in transformer]),
            dict(params=[p for p in trainable if p in pretrained], lr=backbone_lr),
        ]
        if transformer_parameters := [p for p in trainable if p in transformer]:
            transformer_lr = backbone_lr * self.transformer_lr_factor
            groups.append(dict(params=transformer_parameters, lr=transformer_lr))
        is_fused = _supports_fused_update(config)
        defaults = dict(fused=True) if is_fused else {}
        optimizer = OPTIMIZERS.build({**defaults, **config, "params": groups})
        if is_fused and config.get("momentum"):
            # Fused SGD fails if one parameter gets its first gradient later than another.
            for parameter in trainable:
                optimizer.state[parameter] = dict(momentum_buffer=torch.zeros_like(parameter))
        return OptimWrapper(optimizer, clip_grad=self.config.get("clip_grad"))
