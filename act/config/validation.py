"""Strict validation of configs: an unknown key or type is an error."""

import inspect
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.runner import Runner
from mmrotate import registry

from act.config.loading import apply_overrides, read_config_file
from act.datasets.budget import Budget
from act.errors import InputError, suggest_key

_REGISTRIES = (
    registry.MODELS,
    registry.DATASETS,
    registry.TRANSFORMS,
    registry.TASK_UTILS,
    registry.HOOKS,
    registry.LOOPS,
    registry.METRICS,
    registry.OPTIMIZERS,
    registry.PARAM_SCHEDULERS,
    registry.VISUALIZERS,
    registry.VISBACKENDS,
)
_TOP_LEVEL_KEYS = {
    *("data", "budget", "modality", "find_unused_parameters", "runner_type", "custom_imports"),
    *(inspect.signature(Runner).parameters.keys() - {"cfg"}),
}
_REQUIRED_KEYS = (
    *("data", "model", "optim_wrapper"),
    *("train_dataloader", "train_cfg", "val_dataloader"),
)
# The valid keys of the sections that have no `type`, and so no constructor to take them from.
_UNTYPED_SECTION_KEYS = {
    "randomness": {"seed", "deterministic"},
    "train_dataloader": {"dataset", "num_workers"},
    "val_dataloader": {"dataset", "geometry"},
    "optim_wrapper": {
        *("optimizer", "clip_grad", "constructor"),
        *("paramwise_cfg", "accumulative_counts"),
    },
    "optim_wrapper.clip_grad": {"type", "max_norm", "norm_type", "clip_value", "foreach"},
    "default_hooks": {
        *("logger", "progress", "pictures", "param_scheduler", "ema"),
        *("scouting", "mining", "size_prior"),
        *("runtime_info", "timer", "sampler_seed", "checkpoint"),
    },
    "env_cfg": {"cudnn_benchmark", "mp_cfg", "dist_cfg", "resource_limit"},
}
_UNCHECKED_SECTIONS = (
    *(".merge", ".homography"),  # a user's class and directory names, which may include "type"
    *(".backbone.arguments", ".roi_layer", ".norm_cfg"),  # a library interprets these itself
)
# Only numeric annotations are enforced. Constructors accept more than their other annotations
# state, such as 0 for False or an integer for a stem, and stored configs rely on that.
_NUMERIC_ANNOTATIONS = (int, float, int | None, float | None)


def _reject_unknown_keys(keys: Iterable[str], valid_keys: Collection[str], prefix: str) -> None:
    for key in keys:
        if key not in valid_keys:
            raise InputError(f"unknown config key '{prefix}{key}': {suggest_key(key, valid_keys)}")


def _get_constructor(type_name: str, key_path: str) -> type:
    for component_registry in _REGISTRIES:
        if constructor := component_registry.get(type_name):
            return constructor
    raise InputError(
        f"unknown type '{type_name}' at '{key_path}': correct it, or add its module to "
        "custom_imports"
    )


def _validate_arguments(arguments: Mapping[str, Any], constructor: type, key_path: str) -> None:
    """Check a section's keys and numeric values against the signature of `constructor`."""
    all_parameters = inspect.signature(constructor).parameters
    parameters = {
        name: parameter
        for name, parameter in all_parameters.items()
        if parameter.kind is not parameter.VAR_KEYWORD
    }
    if len(parameters) == len(all_parameters):
        _reject_unknown_keys(arguments, {*parameters, "type", "_scope_"}, f"{key_path}.")
    for name, parameter in parameters.items():
        if name not in arguments:
            # Other components receive some of their required arguments from their parents.
            if key_path == "data" and parameter.default is parameter.empty:
                raise InputError(f"the config has no 'data.{name}': add it")
        elif (annotation := parameter.annotation) in _NUMERIC_ANNOTATIONS and not isinstance(
            arguments[name], annotation | int
        ):
            expected = "a number" if issubclass(float, annotation) else "an integer"
            raise InputError(f"'{key_path}.{name}' must be {expected}, got {arguments[name]!r}")


def _validate_node(node: object, key_path: str) -> None:
    """Check the config value at the dotted `key_path`, and all values inside it."""
    if isinstance(node, list | tuple):
        for index, item in enumerate(node):
            _validate_node(item, f"{key_path}.{index}")
    elif isinstance(node, Mapping) and not key_path.endswith(_UNCHECKED_SECTIONS):
        if key_path in _UNTYPED_SECTION_KEYS:
            _reject_unknown_keys(node, _UNTYPED_SECTION_KEYS[key_path], f"{key_path}.")
        elif key_path == "budget":
            _validate_arguments(node, Budget, key_path)
        elif isinstance(node.get("type"), str):
            _validate_arguments(node, _get_constructor(node["type"], key_path), key_path)
        elif key_path.rpartition(".")[0] in ("model", "default_hooks"):
            raise InputError(
                f"the config key '{key_path}' has no type: correct its name, or set its 'type'"
            )
        for key, value in node.items():
            _validate_node(value, f"{key_path}.{key}")


def validate_config(config: Config) -> None:
    """Raise `InputError` at the first unknown key or type, missing section or non-numeric number.

    The config's types must be registered. A top-level name that starts with "_" is a variable.
    """
    _reject_unknown_keys((key for key in config if not key.startswith("_")), _TOP_LEVEL_KEYS, "")
    for key in _REQUIRED_KEYS:
        if config.get(key) is None:
            raise InputError(f"the config has no '{key}': start from a file in configs/")
    if "ema" in config.get("default_hooks", {}) and not config.default_hooks.ema:
        raise InputError(
            "'default_hooks.ema' is None, so the saved model would never be updated: "
            "to disable averaging, set default_hooks.ema.horizon=1"
        )
    schedule_hook = config.get("default_hooks", {}).get("param_scheduler", True)
    if config.get("param_scheduler") and not schedule_hook:
        raise InputError(
            "'default_hooks.param_scheduler' is None, so 'param_scheduler' would never run: keep "
            "that hook, which then follows 'param_scheduler' alone"
        )
    teaching_type = (config.model.get("teaching") or {}).get("type")
    if teaching_type == "OfflineLabels" and not config.get("default_hooks", {}).get("scouting"):
        raise InputError(
            "'default_hooks.scouting' is None, so OfflineLabels would have no pseudo-labels: keep "
            "that hook, or set model.teaching.type=VehicleLabels"
        )
    if config.get("modality") not in (None, "rgb", "ir"):
        raise InputError(f"'modality' must be rgb, ir or None, got {config.modality!r}")
    for key, value in config.items():
        _validate_node(value, key)


def load_config(path: Path, overrides: Mapping[str, Any]) -> Config:
    """Read a config file, apply `overrides` (values by dotted key), and validate the result."""
    config = read_config_file(path)
    apply_overrides(config, overrides)
    validate_config(config)
    return config
