"""`act sweep`."""

import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter

from act.cli import train
from act.cli.options import UsageError
from act.cli.parser import PARSER_SETTINGS, parse_arguments
from act.cli.report import print_report
from act.errors import AggregateInputError, escape_control_characters, prefix_errors
from act.experiments.plan import PlannedRun, read_plan

if TYPE_CHECKING:
    from act.experiments.sweep import SweepEstimate

_PassThrough = Parameter(allow_leading_hyphen=True)


def _parse_run(name: str, argv: list[str]) -> PlannedRun:
    """Parse `argv`, the arguments of `act train` for the run `name`."""
    app = App(default_command=train.run_command, help_flags=(), version_flags=(), **PARSER_SETTINGS)
    try:
        with prefix_errors(name):
            _, arguments = parse_arguments(app, argv)
            arguments.apply_defaults()
            request = arguments.kwargs["options"].build_request(*arguments.args)
    except UsageError as error:
        raise UsageError(f"invalid arguments of `act train` for {name}: {error}") from None
    return PlannedRun(name, argv, request)


def _print_estimate(estimate: "SweepEstimate") -> None:
    for name, cost in estimate.costs.items():
        status = f"{cost.hours:.2f} hours, {cost.gigabytes:.2f} GB" if cost else "finished"
        print(f"{name}: {status}")
    print(
        f"About {estimate.hours:.2f} hours, {estimate.device_count} at a time, and "
        f"{estimate.gigabytes:.2f} GB, extrapolated from timed steps."
    )
    if estimate.uses_vlm_priors:
        print("This excludes generating missing scene priors, and downloading their model.")


def run_command(
    plan_path: Annotated[str, _PassThrough],
    /,
    *train_arguments: Annotated[str, _PassThrough],
    out: Path = Path("work_dirs/sweep"),
    dry_run: bool = False,
    prior: str | None = None,
) -> None:
    """Train a list of runs, and report them. Further options, such as --data-root, go to every run.

    Args:
        plan_path: A file with a line for each run: its name, then the arguments of `act train`.
        train_arguments: Options of `act train` for every run.
        out: The directory for all runs (default: work_dirs/sweep).
        dry_run: Only estimate the time and the disk space.
        prior: The vision-language model that replaces the one that the configs name.
    """
    # An option such as `--seed=1` may precede the plan, which is the first positional argument.
    shared_argv = [plan_path, *train_arguments]
    positional_arguments = [argument for argument in shared_argv if not argument.startswith("-")]
    if not positional_arguments:
        raise UsageError("a plan file is required")
    shared_argv.remove(plan_path := positional_arguments[0])
    plan = read_plan(Path(plan_path))
    runs = [_parse_run(name, [*argv, *shared_argv]) for name, argv in plan.items()]

    from act.experiments.sweep import estimate_sweep, run_sweep

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the runs save checkpoints
    if dry_run:
        estimate, failures = estimate_sweep(runs, out, prior)
        _print_estimate(estimate)
    else:
        report, failures = run_sweep(runs, out, prior)
        if report:
            print_report(report)
    if failures:
        lines = [escape_control_characters(f"{name}: {text}") for name, text in failures.items()]
        raise AggregateInputError(
            "\n  ".join([f"{len(failures)} of {len(runs)} runs failed:", *lines])
        )
