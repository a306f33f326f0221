"""From a config file, a data file, overrides and the data itself to one resolved config."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from mmengine.config import Config

from act.config.auto_config import (
    DEFAULT_CONFIG,
    adapt_config_to_source,
    adapt_to_initial_detector,
    compute_default_overrides,
)
from act.config.loading import ActConfig, apply_overrides, read_config_file
from act.config.presets import apply_preset
from act.datasets.build import DataSplits, is_builtin_source, load_data
from act.datasets.run_history import read_initial_detector_config
from act.datasets.source import PairSource
from act.datasets.sources.data_config import read_data_file
from act.registry import register_all_components


@dataclass(frozen=True)
class ConfigRequest:
    """Everything that determines a command's config. At least one of the paths is set.

    Attributes:
        config_path: A config file, or a shipped config's name. None selects the default recipe.
        data_path: A YAML data file, which replaces the config's `data` and `budget`.
        overrides: Values by dotted key, which take precedence over everything else.
        prior: "pixels", or the vision-language model whose priors replace the config's.
        preset: The name of a variant of the config. See `apply_preset`.
    """

    config_path: Path | None = None
    data_path: Path | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    prior: str | None = None
    preset: str | None = None

    @property
    def name(self) -> str:
        """The stem of the config file, or else of the data file."""
        return (self.config_path or self.data_path or DEFAULT_CONFIG).stem


class ResolvedConfig(NamedTuple):
    """A config that is adapted to its data, and that data. Nothing modifies it afterwards."""

    config: Config
    source: PairSource
    splits: DataSplits


def _validate_config(config: Config) -> None:
    from act.config.validation import validate_config  # imports torch, which `act check` must not

    validate_config(config)


def _read_recipe(request: ConfigRequest, custom_imports: bool) -> Config:
    """Read the config file of `request`, and apply its preset."""
    config = read_config_file(request.config_path or DEFAULT_CONFIG, custom_imports)
    if request.preset:
        apply_preset(config, request.preset)
    return config


def read_config(request: ConfigRequest, data_only: bool = False) -> Config:
    """Read and validate the config of `request`.

    With `data_only`, the caller reads only the data, so no model is imported or validated.
    """
    data = read_data_file(request.data_path) if request.data_path else None
    config = _read_recipe(request, custom_imports=not data_only)
    if data:
        config.data, config.budget = data, {}
    if request.prior and (dataset := config.get("train_dataloader", {}).get("dataset")):
        dataset.prior = (
            dict(type="PixelPrior")
            if request.prior == "pixels"
            else dict(type="ModelPrior", model=request.prior)
        )
    apply_overrides(config, request.overrides)
    if data_only:
        return config if is_builtin_source(config.get("data") or {}) else read_config(request)
    register_all_components()
    _validate_config(config)
    return config


def apply_auto_config(
    request: ConfigRequest, config: Config, data: tuple[PairSource, DataSplits]
) -> None:
    """Scale the default recipe to `data` and the device, in place, unless a config was given."""
    if request.config_path is None:
        from act.runtime.device import select_device

        on_gpu = select_device().type == "cuda"
        base = _read_recipe(request, custom_imports=False)
        nadir = config.data.get("nadir")
        apply_overrides(config, compute_default_overrides(base, *data, on_gpu, nadir))
        apply_overrides(config, request.overrides)


def resolve_config(
    config: Config, data: tuple[PairSource, DataSplits] | None = None
) -> ResolvedConfig:
    """Validate `config`, and return a copy with the classes and modalities of its data.

    Args:
        config: A training config.
        data: The result of `load_data(config)`, if the caller already has it.
    """
    _validate_config(config)
    config = ActConfig(config.to_dict(), config.text, config.filename)
    source, splits = data or load_data(config)
    adapt_to_initial_detector(config, read_initial_detector_config(config))
    adapt_config_to_source(config, source)
    return ResolvedConfig(config, source, splits)
