"""Comparing configs as JSON values. This module does not import torch."""

import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import msgspec
from mmengine.config import Config

type KeyPath = tuple[str, ...]  # the keys that lead from the top level to a value

# Keys that set paths, resources or monitoring, and do not change what a run computes. The pairs
# that a `labelled` list selects are compared separately.
NON_RESULT_KEYS: tuple[KeyPath, ...] = tuple(
    tuple(dotted_key.split("."))
    for dotted_key in (
        *("work_dir", "resume", "load_from", "launcher", "visualizer", "model.pretrained"),
        *("data.root", "data.labelled", "data.source.root", "data.source.labelled"),
        *("budget.labelled", "train_cfg.compile", "train_cfg.minutes", "train_cfg.older"),
        *("train_dataloader.num_workers", "train_dataloader.dataset.cache_gb"),
        *("train_dataloader.dataset.prior.file", "train_cfg.cuda_graphs"),
    )
)


def to_json(value: Any) -> Any:
    """Convert a config value to plain lists and dicts, as it is stored in files."""
    return json.loads(json.dumps(value, default=msgspec.to_builtins))


def _iter_differences(
    first: Any, second: Any, ignored_keys: Collection[Sequence[str]], key_path: KeyPath = ()
) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(first, dict) and isinstance(second, dict):
        for key in first | second:
            if (*key_path, key) not in ignored_keys and key not in ignored_keys:
                yield from _iter_differences(
                    first.get(key), second.get(key), ignored_keys, (*key_path, key)
                )
    elif first != second:
        yield ".".join(key_path), first, second


def find_first_difference(
    first: Any,
    second: Any,
    ignored_keys: Collection[Sequence[str]] = (),
    names: tuple[str, str] = ("the checkpoint", "the config"),
) -> str | None:
    """Describe the first difference between two JSON objects, or return None if they are equal.

    Args:
        first: A JSON object. An absent key equals None.
        second: The object to compare it with.
        ignored_keys: The `KeyPath` of each key that is skipped. A string matches at any depth.
        names: What the message calls `first` and `second`.

    Returns:
        A message such as "randomness.seed differs: the checkpoint has 0, the config has 5".
    """
    for key_path, first_value, second_value in _iter_differences(first, second, ignored_keys):
        return (
            f"{key_path} differs: {names[0]} has {first_value!s:.80}, "
            f"{names[1]} has {second_value!s:.80}"
        )
    return None


def _drop_non_result_keys(node: Any, key_path: KeyPath = ()) -> Any:
    if not isinstance(node, dict):
        return node
    return {
        key: _drop_non_result_keys(value, (*key_path, key))
        for key, value in node.items()
        if (*key_path, key) not in NON_RESULT_KEYS
    }


def _describe_initial_weights(config: Config) -> str:
    """Return the settings' `start`. Run records store these strings."""
    if config.get("load_from"):
        return "a model"
    pretrained = config.get("model", {}).get("pretrained")
    return "random" if pretrained in (False, 0) else "ImageNet"


def extract_settings(config: Config) -> dict[str, Any]:
    """Return the values of `config` that determine a run's result, as a JSON object.

    The path of the initial weights is replaced by their category, under the key `start`.
    """
    sections = {key: value for key, value in config.to_dict().items() if not key.startswith("_")}
    settings = _drop_non_result_keys(to_json(sections))
    return dict(settings, start=_describe_initial_weights(config))
