"""Writing the tables, plots and run records that compare finished runs, for `act report`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from act.errors import InputError
from act.experiments import plots, tables
from act.experiments.grouping import RunGroup, get_validation_key, group_runs
from act.experiments.records import RunSummary, read_records, write_record
from act.runtime.filesystem import create_output_directory, get_default_output_directory

_TABLE_CAPTION = (
    "mAP as mean ± standard deviation over a row's runs. A gain is over the first row with the "
    "same labelled pairs, between runs of the same seed, ± its standard error.\n"
)


class ComparisonReport(NamedTuple):
    """The result of `write_comparison_report`.

    Attributes:
        directory: The output directory.
        markdown_tables: One table for each validation set.
        unfinished_runs: The run directories that were skipped.
    """

    directory: Path
    markdown_tables: list[str]
    unfinished_runs: list[Path]


def _write_comparison(groups: Sequence[RunGroup], directory: Path, name_suffix: str) -> str:
    """Write the table and the plots of one validation set, and return the table as Markdown."""
    table = tables.build_table(groups)
    markdown = tables.format_markdown(table)
    for extension, text in (
        ("md", f"{markdown}\n{_TABLE_CAPTION}"),
        ("csv", tables.format_csv(table)),
        ("tex", tables.format_latex(table)),
    ):
        (directory / f"table{name_suffix}.{extension}").write_text(text, "utf-8", newline="")
    plots.plot_budgets(groups, directory / f"budgets{name_suffix}.png")
    plots.plot_classes(groups, directory / f"classes{name_suffix}.png")
    plots.plot_pseudo_labels(groups, directory / f"pseudo_labels{name_suffix}.png")
    return markdown


def _write_records(records: Iterable[RunSummary], directory: Path) -> None:
    for record in records:
        stem = re.sub(r"[^\w.-]", "_", record.name)
        while (path := directory / f"{stem}.json").exists():  # runs may share a name
            stem += "_"
        write_record(path, record)


def write_comparison_report(
    paths: Iterable[Path], output_directory: Path | None = None
) -> ComparisonReport:
    """Compare the finished runs among `paths`, separately for each validation set.

    Args:
        paths: Run directories, run records, or directories of either.
        output_directory: A new or empty directory. By default, one in work_dirs/.
    """
    unfinished_runs: list[Path] = []
    unique_paths = {path.resolve(): path for path in paths}.values()
    groups = group_runs(
        [record for path in unique_paths for record in read_records(path, unfinished_runs)]
    )
    if not groups:
        raise InputError(
            f"no run is finished ({', '.join(map(str, unfinished_runs))}): continue with "
            "`act train --resume`"
        )
    groups_by_validation_key = defaultdict(list)
    for group in groups:
        groups_by_validation_key[get_validation_key(group.runs[0])].append(group)

    directory = output_directory or get_default_output_directory("report", resume=False)
    with create_output_directory(directory):
        markdown_tables = [
            _write_comparison(comparable_groups, directory, "" if number == 1 else f"_{number}")
            for number, comparable_groups in enumerate(groups_by_validation_key.values(), 1)
        ]
        _write_records((run for group in groups for run in group.runs), directory / "records")
    return ComparisonReport(directory, markdown_tables, unfinished_runs)
