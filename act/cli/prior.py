"""`act prior`."""

import shlex
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from act.cli.options import (
    DEFAULT_BUDGET,
    DEFAULT_OPTIONS,
    BudgetOptions,
    ConfigOptions,
    ConfigPath,
)
from act.errors import escape_control_characters


def run_command(
    config_path: ConfigPath = None,
    /,
    *,
    options: ConfigOptions = DEFAULT_OPTIONS,
    budget_options: BudgetOptions = DEFAULT_BUDGET,
    model: str | None = None,
    out: Path | None = None,
    all_pairs: Annotated[bool, Parameter(name="--all")] = False,
) -> None:
    """Generate the labelled pairs' scene priors with a vision-language model.

    Args:
        model: A hub name or a directory (default: the config's, or Qwen3-VL-2B).
        out: The prior file (default: the config's, or in work_dirs/priors/).
        all_pairs: Process every training pair, labelled or not.
    """
    request = options.build_request(config_path, budget_options)
    options.warn_of_unused_keys("budget", "load_from", "train_dataloader.dataset.prior")

    from act.config.resolve import read_config

    config = read_config(request, data_only=True)

    from act.datasets.scene_priors import generate_dataset_priors
    from act.priors.prior_file import get_vlm_prior_config

    result = generate_dataset_priors(config, model, out, all_pairs)
    print(
        f"Made {result.generated_count:,} priors, and {result.existing_count:,} were there, in "
        f"{escape_control_characters(str(result.path))}"
    )
    if get_vlm_prior_config(config) is None or model or out:
        train_arguments = ["--prior", result.model]
        if out:
            train_arguments += ["--cfg-options", f"train_dataloader.dataset.prior.file={out}"]
        quoted_arguments = escape_control_characters(shlex.join(train_arguments))
        print(f"To use them, give `act train`: {quoted_arguments}")
