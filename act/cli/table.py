"""Printing metrics as tables."""

from collections.abc import Iterable, Sequence
from typing import Any

from act.errors import escape_control_characters

_MAX_CLASS_COLUMNS = 6  # more do not fit a terminal; metrics.json has all classes
# A bootstrap interval from fewer flights, or from fewer segments of one flight, is too narrow.
_MIN_RELIABLE_FLIGHTS, _MIN_RELIABLE_UNITS = 4, 8
_INTERVAL_HEADING = "95% interval"


def print_table(row_heading: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a table whose cells are literal text.

    Args:
        row_heading: The heading of the first column, which holds the rows' names.
        headings: The headings of the other columns, which are right-aligned.
        rows: Each row's name and cells.
    """
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    columns = (
        Column(escape_control_characters(heading), justify="right", overflow="fold")
        for heading in headings
    )
    table = Table(row_heading, *columns, box=box.SIMPLE)
    for row in rows:
        table.add_row(*map(escape_control_characters, row))
    Console(markup=False, highlight=False, emoji=False).print(table)


def _format_metric(value: float | None, specification: str = ".3f") -> str:
    return "-" if value is None else format(value, specification)


def _format_interval(interval: Sequence[float] | None, specification: str = ".3f") -> str:
    return " to ".join(format(value, specification) for value in interval or ()) or "-"


def _describe_resampling(entry: dict[str, Any]) -> str:
    """Say what the intervals of a metrics entry were resampled from, and what limits them."""
    flight_count, unit_count = entry["flights"], entry["units"]
    text = f"from {flight_count} flight{'s' * (flight_count > 1)}"
    if unit_count > flight_count:
        text += f" in {unit_count} segments"
    if unit_count < _MIN_RELIABLE_UNITS or 1 < flight_count < _MIN_RELIABLE_FLIGHTS:
        return f"{text}, which is too few: the true interval may be wider"
    return f"{text}, so another flight may differ more" if flight_count == 1 else text


def print_counts(counts: dict[str, Any]) -> None:
    """Print the entry "counts" of metrics.json."""
    rows = [
        [
            name,
            str(entry["labelled"]),
            str(entry["detected"]),
            _format_metric(entry["relative_error"], "+.1%"),
            _format_interval(entry["interval"], "+.0%"),
            f"{entry['mean_absolute_error']:.2f}",
        ]
        for name, entry in counts["classes"].items()
    ]
    headings = "labelled", "detected", "error", _INTERVAL_HEADING, "|error| per pair"
    print_table(f"count ≥{counts['threshold']:.3g}", headings, rows)


def print_comparison(comparison: dict[str, Any], baseline_name: str) -> None:
    """Print the entry "comparison" of metrics.json, and whether it shows a difference."""
    rows = [
        [
            name,
            _format_metric(entry["model"]),
            _format_metric(entry["baseline"]),
            _format_metric(entry["difference"], "+.3f"),
            _format_interval(entry["interval"], "+.3f"),
        ]
        for name, entry in [*comparison["classes"].items(), ("mean", comparison["mAP"])]
    ]
    print_table("AP", ("model", "--compare", "difference", _INTERVAL_HEADING), rows)
    low, high = comparison["mAP"]["interval"] or (0, 0)
    verdict = "higher than" if low > 0 else "lower than" if high < 0 else "not shown to differ from"
    print(
        escape_control_characters(
            f"The mAP is {verdict} that of {baseline_name}, on {comparison['pairs']:,} pairs "
            f"{_describe_resampling(comparison)}."
        )
    )


def print_breakdown(metrics: dict[str, Any]) -> None:
    """Print the AP under each condition of `metrics["breakdown"]`, and the best F1."""
    class_names = list(metrics["classes"]) if len(metrics["classes"]) <= _MAX_CLASS_COLUMNS else []
    rows = []
    for condition, scores in metrics["breakdown"].items():
        values = [scores["mAP"], *(scores["classes"][name] for name in class_names)]
        rows.append([condition, str(scores["objects"]), *map(_format_metric, values)])
    print_table("AP", ("objects", "mean", *class_names), rows)
    if (best := metrics["best_f1"])["threshold"] is not None:
        print(f"The best F1 is {best['F1']:.3f}, at the score threshold {best['threshold']:.3f}.")


def print_scores(metrics: dict[str, Any]) -> None:
    """Print each class's AP, precision and recall, and the mAP with its evaluation protocol."""
    operating_point = metrics.get("predict", metrics)  # a run of ACT 0.4.0 has no such entry
    rows = []
    for name, scores in metrics["classes"].items():
        scores = scores | operating_point["classes"][name]
        values = [
            scores[key] if scores["objects"] else None for key in ("AP", "precision", "recall")
        ]
        rows.append([name, str(scores["objects"]), *map(_format_metric, values)])
    threshold = f"≥{operating_point['threshold']:.3g}"
    headings = ["objects", "AP", f"precision {threshold}", f"recall {threshold}"]
    if intervals := metrics.get("intervals"):
        headings.append("AP interval")
        rows = [[*row, _format_interval(intervals["classes"][row[0]], ".2f")] for row in rows]
    print_table("class", headings, rows)
    if intervals and intervals["mAP"]:
        interval = _format_interval(intervals["mAP"])
        print(
            f"The {_INTERVAL_HEADING} of the mAP is {interval}, {_describe_resampling(intervals)}."
        )
    if diagnosis := metrics.get("diagnosis"):
        print(escape_control_characters(f"Likely cause of the low mAP: {diagnosis}."))
    print(
        f"mAP {metrics['mAP']:.4f}  (split {metrics['split']}, {metrics['pairs']} pairs, reference "
        f"{metrics['reference']}, IoU {metrics['iou']}, {metrics['interpolation']} interpolation)"
    )
