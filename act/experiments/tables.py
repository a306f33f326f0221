"""The table of run groups that share their validation data, as Markdown, CSV and LaTeX."""

import csv
import io
import re
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from act.errors import escape_control_characters
from act.experiments.grouping import RunGroup
from act.experiments.paper_results import find_paper_result

# An underscore between two alphanumeric characters is not markup.
_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]<>|~&$!]|(?<![^\W_])_|_(?![^\W_])")
_LATEX_ESCAPES = str.maketrans(
    {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "±": r"$\pm$",
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"${character}$" for character in "<>|"},
        # At the start of a row, either would be an argument of the preceding line break.
        "[": "{[}",
        "*": "{*}",
    }
)
_FORMULA_PREFIXES = ("=", "+", "-", "@")  # a spreadsheet evaluates a cell that starts with these


class Statistic(NamedTuple):
    """A mean over runs.

    Attributes:
        spread: The standard deviation, or the standard error of a difference. None for one run.
        is_difference: Whether `mean` is a difference, which is printed with its sign.
    """

    mean: float
    spread: float | None = None
    is_difference: bool = False

    def __str__(self) -> str:
        text = f"{self.mean:+.3f}" if self.is_difference else f"{self.mean:.3f}"
        return text if self.spread is None else f"{text} ± {self.spread:.3f}"


type Cell = str | int | Statistic | None
type Row = dict[str, Cell]  # by column heading


def compute_statistic(values: Sequence[float | None]) -> Statistic | None:
    """Return the mean and the standard deviation, or None if `values` is empty or contains None."""
    numbers = [value for value in values if value is not None]
    if not numbers or len(numbers) < len(values):
        return None
    deviation = statistics.stdev(numbers) if len(numbers) > 1 else None
    return Statistic(statistics.mean(numbers), deviation)


def compute_gain(group: RunGroup, baseline: RunGroup) -> Statistic | None:
    """Return the mean mAP difference from `baseline`, and its standard error.

    Runs are paired by their labelled pairs and seed. Without any such pair, the result is None.
    """
    baseline_mean_aps = {(run.subset, run.metrics.seed): run.metrics.mAP for run in baseline.runs}
    differences = [
        run.metrics.mAP - baseline_mean_aps[key]
        for run in group.runs
        if (key := (run.subset, run.metrics.seed)) in baseline_mean_aps
    ]
    if group is baseline or (gain := compute_statistic(differences)) is None:
        return None
    standard_error = None if gain.spread is None else gain.spread / len(differences) ** 0.5
    return Statistic(gain.mean, standard_error, is_difference=True)


def _find_baseline(group: RunGroup, groups: Sequence[RunGroup]) -> RunGroup:
    """Return the first of `groups` that shares a labelled subset with `group`."""
    subsets = {run.subset for run in group.runs}
    return next(other for other in groups if any(run.subset in subsets for run in other.runs))


def _build_row(group: RunGroup, baseline: RunGroup) -> Row:
    runs = group.runs
    paper_mean_ap = find_paper_result(runs[0])
    row: Row = {
        "run": group.name,
        "labelled": group.labelled_count,
        "runs": len(runs),
        "last epoch": compute_statistic([run.metrics.mAP for run in runs]),
        "gain": compute_gain(group, baseline),
        "best epoch": compute_statistic([run.metrics.best.mAP for run in runs]),
        "the paper's best": None if paper_mean_ap is None else Statistic(paper_mean_ap),
        "test split": compute_statistic([run.test.mAP if run.test else None for run in runs]),
    }
    for name in runs[0].metrics.classes:
        class_ap = compute_statistic([run.metrics.classes[name].AP for run in runs])
        row[f"AP {name}"] = Statistic(class_ap.mean) if class_ap else None
    return row


def build_table(groups: Sequence[RunGroup]) -> list[Row]:
    """Return a row for each group, without the empty columns.

    A gain is over the first group that has the same labelled pairs.
    """
    rows = [_build_row(group, _find_baseline(group, groups)) for group in groups]
    headings = [heading for heading in rows[0] if any(row[heading] is not None for row in rows)]
    return [{heading: row[heading] for heading in headings} for row in rows]


def _format_cells(rows: Sequence[Row]) -> list[list[str]]:
    """Return the headings, and then each row, as text."""
    grid: list[list[Cell]] = [list(rows[0]), *(list(row.values()) for row in rows)]
    return [
        ["" if cell is None else escape_control_characters(str(cell)) for cell in cells]
        for cells in grid
    ]


def format_markdown(rows: Sequence[Row]) -> str:
    """Return the table as Markdown, with its special characters escaped."""
    headings, *body = (
        [_MARKDOWN_SPECIAL.sub(r"\\\g<0>", cell) for cell in cells] for cells in _format_cells(rows)
    )
    separator = ["---"] * len(headings)
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (headings, separator, *body))


def format_latex(rows: Sequence[Row]) -> str:
    """Return the table as a LaTeX `tabular`, with its special characters escaped."""
    header, *body = (
        " & ".join(cell.translate(_LATEX_ESCAPES) for cell in cells) + r" \\"
        for cells in _format_cells(rows)
    )
    alignment = "l" + "r" * (len(rows[0]) - 1)
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\hline", header, r"\hline", *body, r"\hline"]
    return "\n".join([*lines, r"\end{tabular}", ""])


def _to_csv_fields(row: Row) -> dict[str, object]:
    fields: dict[str, object] = {}
    for raw_heading, cell in row.items():
        heading = escape_control_characters(raw_heading)
        if isinstance(cell, Statistic):
            fields[heading] = cell.mean
            if cell.spread is not None:
                spread_name = "standard error" if cell.is_difference else "deviation"
                fields[f"{heading}, {spread_name}"] = cell.spread
        elif isinstance(cell, str):
            text = escape_control_characters(cell)
            fields[heading] = f"'{text}" if cell.lstrip().startswith(_FORMULA_PREFIXES) else text
        else:
            fields[heading] = cell
    return fields


def format_csv(rows: Sequence[Row]) -> str:
    """Return the table as CSV: unrounded, with a column for each spread, and without formulas."""
    csv_rows = [_to_csv_fields(row) for row in rows]
    headings = list(dict.fromkeys(heading for row in csv_rows for heading in row))
    output = io.StringIO()
    writer = csv.DictWriter(output, headings)
    writer.writeheader()
    writer.writerows(csv_rows)
    return output.getvalue()
