"""`act report`."""

from pathlib import Path
from typing import TYPE_CHECKING

from act.cli.options import OutputDirectory, UsageError
from act.errors import escape_control_characters

if TYPE_CHECKING:
    from act.experiments.report import ComparisonReport


def print_report(report: "ComparisonReport") -> None:
    """Print the runs that were skipped, the tables, and the output directory."""
    for path in report.unfinished_runs:
        print(f"Warning: {escape_control_characters(str(path))} is not finished, and is skipped.")
    print("\nOn other validation data:\n\n".join(report.markdown_tables))
    directory = escape_control_characters(str(report.directory))
    print(f"Tables, plots and each run's record: {directory}")


def run_command(*runs: Path, out: OutputDirectory = None) -> None:
    """Write tables and plots that compare finished runs.

    Args:
        runs: One or more run directories, run records, or directories of either.
    """
    if not runs:
        raise UsageError("at least one run directory or run record is required")
    from act.experiments.report import write_comparison_report

    print_report(write_comparison_report(runs, out))
