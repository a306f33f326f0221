"""`act check`."""

import json
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from act.cli.options import (
    DEFAULT_BUDGET,
    DEFAULT_OPTIONS,
    BudgetOptions,
    ConfigOptions,
    UsageError,
    warn_of_unused_option,
)
from act.errors import InputError

_SAMPLE_COUNT = 100


def run_command(
    path: Path | None = None,
    /,
    *,
    rgb: str | None = None,
    ir: str | None = None,
    options: ConfigOptions = DEFAULT_OPTIONS,
    budget: BudgetOptions = DEFAULT_BUDGET,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
    quick: bool = False,
    out: Path | None = None,
    sample: int = _SAMPLE_COUNT,
    estimate: bool = False,
) -> None:
    """Report a data set's statistics, errors and warnings.

    Args:
        path: A data file, a config, a shipped config's name, or a directory such as a memory card.
        rgb: Without a data file, the directory or the pattern of the RGB files.
        ir: The same for the thermal camera.
        as_json: Print the report as JSON.
        quick: Check only files and labels: measure no offsets, and draw no previews.
        out: The directory for the previews (default: in work_dirs/).
        sample: The number of pairs in which offsets are measured (default: 100).
        estimate: Estimate a homography even if the images are aligned.
    """
    locations = {name: location for name, location in (("rgb", rgb), ("ir", ir)) if location}
    is_card = bool(locations or (path and path.is_dir()))
    if path and locations:
        raise UsageError(f"give either {path}, or --rgb and --ir")
    if not (path or locations or options.data):
        raise UsageError("a data file, a config, a directory, or --rgb and --ir is required")
    if is_card and (options, budget) != (DEFAULT_OPTIONS, DEFAULT_BUDGET):
        raise UsageError(
            "a directory, --rgb and --ir exclude --data, --data-root, --cfg-options and a budget"
        )
    request = None if is_card else options.build_request(path, budget)
    options.warn_of_unused_keys("budget", "val_dataloader.dataset.split")
    full_check_options = {"--out": out, "--sample": sample != _SAMPLE_COUNT, "--estimate": estimate}
    for option, is_given in full_check_options.items():
        if is_given and quick:
            warn_of_unused_option(option, "with --quick")
    from act.diagnostics.check import CheckSettings, check_card, check_dataset
    from act.diagnostics.summary import format_summary

    settings = CheckSettings(quick, out, sample, estimate)
    try:
        if request:
            report, issues = check_dataset(request, settings)
        else:
            report, issues = check_card(path or locations, settings)
    except InputError as error:
        if as_json:
            print(json.dumps(dict(problems=[str(error)])))
        raise
    print(json.dumps(report, indent=1) if as_json else format_summary(report, issues))
    issues.raise_if_errors()
