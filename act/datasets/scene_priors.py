"""Generating the scene priors of a config's training pairs, for `act prior`."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

from mmengine.config import Config

from act.datasets.build import build_training_source, get_budget_and_split
from act.priors.generation import generate_missing_priors
from act.priors.prior_file import DEFAULT_MODEL, ModelPrior, get_vlm_prior_config


class GeneratedPriors(NamedTuple):
    """The result of `generate_dataset_priors`.

    Attributes:
        model: The vision-language model's hub name or directory.
        path: The prior file.
        generated_count: The number of pairs whose priors were added to the file.
        existing_count: The number of requested pairs whose priors were already in it.
    """

    model: str
    path: Path
    generated_count: int
    existing_count: int


def generate_dataset_priors(
    config: Config, model: str | None = None, path: Path | None = None, all_pairs: bool = False
) -> GeneratedPriors:
    """Add the missing priors of the labelled training pairs to a prior file.

    Args:
        config: The config that defines the data and the budget.
        model: The vision-language model. By default the config's, or `DEFAULT_MODEL`.
        path: The prior file. By default the config's, or the model's default file.
        all_pairs: Whether to include the unlabelled training pairs.
    """
    model = model or (get_vlm_prior_config(config) or {}).get("model", DEFAULT_MODEL)
    configured_path = (config.train_dataloader.dataset.get("prior") or {}).get("file")
    prior_file = ModelPrior(model, str(path) if path else configured_path)

    source = build_training_source(config)
    budget, _ = get_budget_and_split(config)
    filter_valid_pairs = partial(source.validate, decode=True)
    if all_pairs:
        stems = filter_valid_pairs(source.stems("train"))
    else:
        id_resolver = source.file_source.id_resolver if source.file_source else None
        stems, _ = budget.split_pairs(source, filter_valid_pairs, id_resolver)
    source.issues.raise_if_errors()

    generated_count = generate_missing_priors(prior_file, source.images, stems)
    return GeneratedPriors(
        prior_file.model, prior_file.path, generated_count, len(stems) - generated_count
    )
