"""The plots of `act report`: means over a group's runs, with standard deviations as error bars."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.container import BarContainer
from matplotlib.figure import Figure

from act.errors import escape_control_characters
from act.experiments.grouping import RunGroup
from act.visualization.plots import disable_mathtext

_COLOURS = colormaps["tab20"](np.r_[0:20:2, 1:20:2])  # the ten dark colours, then the light ones
_BRANCH_TITLES = {"rgb": "RGB", "ir": "IR", "fused": "fused"}


def _get_colour(index: int) -> Any:
    return _COLOURS[index % len(_COLOURS)]


def _compute_mean_and_deviation(run_values: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Reduce over the first axis. None becomes NaN, and a single run has a deviation of 0."""
    values = np.array(run_values, float)
    return values.mean(0), values.std(0, ddof=1 if len(values) > 1 else 0)


def _format_group_name(group: RunGroup) -> str:
    return f"{group.name} ({group.labelled_count})"


def _add_legend(figure: Figure, handles: Sequence[Any], names: Sequence[str]) -> None:
    labels = [escape_control_characters(name) for name in names]
    figure.legend(handles, labels, loc="outside right upper", fontsize="small")


def _draw_bars(
    axes: Axes, series: Sequence[Sequence[Any]], tick_labels: Sequence[str]
) -> list[BarContainer]:
    """Draw a grouped bar chart. `series` is indexed by group, run and tick."""
    bar_width = 0.8 / len(series)
    tick_positions = np.arange(len(tick_labels))
    bars = []
    for index, run_values in enumerate(series):
        mean, deviation = _compute_mean_and_deviation(run_values)
        positions = tick_positions + (index + 0.5) * bar_width - 0.4
        bars.append(axes.bar(positions, mean, bar_width, yerr=deviation, color=_get_colour(index)))
    axes.set_xticks(tick_positions, [escape_control_characters(label) for label in tick_labels])
    return bars


@disable_mathtext
def plot_budgets(groups: Sequence[RunGroup], path: Path) -> None:
    """Plot each method's mAP against the number of labelled pairs."""
    figure = Figure(figsize=(9, 5), layout="constrained")
    axes = figure.subplots()
    method_names = list(dict.fromkeys(group.method_name for group in groups))
    lines = []
    for index, method_name in enumerate(method_names):
        method_groups = [group for group in groups if group.method_name == method_name]
        method_groups.sort(key=lambda group: group.labelled_count)
        statistics = [
            _compute_mean_and_deviation([run.metrics.mAP for run in group.runs])
            for group in method_groups
        ]
        means, deviations = zip(*statistics, strict=True)
        counts = [group.labelled_count for group in method_groups]
        lines.append(
            axes.errorbar(
                counts, means, deviations, marker="o", capsize=3, color=_get_colour(index)
            )
        )
    labelled_counts = sorted({group.labelled_count for group in groups})
    axes.set(xlabel="labelled pairs", ylabel="mAP at the last epoch", xscale="log")
    axes.set_xticks(labelled_counts, [str(count) for count in labelled_counts])
    axes.minorticks_off()
    _add_legend(figure, lines, method_names)
    figure.savefig(path, dpi=100)


@disable_mathtext
def plot_classes(groups: Sequence[RunGroup], path: Path) -> None:
    """Plot each group's AP for each class."""
    figure = Figure(figsize=(12, 5), layout="constrained")
    axes = figure.subplots()
    series = [
        [[metrics.AP for metrics in run.metrics.classes.values()] for run in group.runs]
        for group in groups
    ]
    bars = _draw_bars(axes, series, list(groups[0].runs[0].metrics.classes))
    _add_legend(figure, bars, [_format_group_name(group) for group in groups])
    axes.set(ylabel="AP at the last epoch")
    figure.savefig(path, dpi=100)


def _collect_branch_metric(group: RunGroup, metric_name: str) -> list[list[float | None]]:
    """Return a pseudo-label metric by run and branch, None where a run lacks the branch."""
    run_branches = [run.pseudo_labels.branches for run in group.runs if run.pseudo_labels]
    return [
        [getattr(branches.get(name), metric_name, None) for name in _BRANCH_TITLES]
        for branches in run_branches
    ]


@disable_mathtext
def plot_pseudo_labels(groups: Sequence[RunGroup], path: Path) -> None:
    """Plot each branch's pseudo-label precision, recall and F1.

    A group is included if `act pseudo-labels` has evaluated all its runs. If no group is, no file
    is written.
    """
    groups = [group for group in groups if all(run.pseudo_labels for run in group.runs)]
    if not groups:
        return
    figure = Figure(figsize=(13, 4), layout="constrained")
    all_axes = figure.subplots(1, 3, sharey=True)
    for axes, metric_name in zip(all_axes, ("precision", "recall", "F1"), strict=True):
        series = [_collect_branch_metric(group, metric_name) for group in groups]
        bars = _draw_bars(axes, series, list(_BRANCH_TITLES.values()))
        axes.set(title=f"pseudo-label {metric_name}", ylim=(0, 1))
    _add_legend(figure, bars, [_format_group_name(group) for group in groups])
    figure.savefig(path, dpi=100)
