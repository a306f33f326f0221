"""Training curves."""

import io
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from act.runtime.filesystem import write_file
from act.visualization.boxes import format_class_colour

# A decorator for functions that plot class names: these are user text, in which "$" is literal.
disable_mathtext = rc_context({"text.parse_math": False})


def save_figure(figure: Figure, path: Path, dpi: int) -> None:
    """Write `figure` as a PNG file, completely or not at all."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=dpi)
    write_file(path, buffer.getvalue())


def _plot_step_metrics(steps: list[dict[str, Any]], loss_axes: Axes, label_axes: Axes) -> None:
    names = dict.fromkeys(key for record in steps for key in record if key not in ("step", "lr"))
    for name in names:
        points = [(record["step"], record[name]) for record in steps if name in record]
        axes = label_axes if name.endswith("labels") else loss_axes
        axes.plot(*zip(*points, strict=True), label=name)
    loss_axes.set(title="losses", yscale="log")
    loss_axes.yaxis.set_major_formatter("{x:g}")
    loss_axes.yaxis.set_minor_formatter("")
    label_axes.set(title="pseudo-labels and labels for each image", xlabel="step", ylim=(0, None))


def _plot_validation_metrics(
    epochs: list[dict[str, Any]], ap_axes: Axes, precision_recall_axes: Axes
) -> None:
    steps = [epoch["step"] for epoch in epochs]
    curves = (
        (ap_axes, "AP", ".-"),
        (precision_recall_axes, "precision", ".-"),
        (precision_recall_axes, "recall", ".--"),
    )
    for class_index, class_name in enumerate(epochs[0]["classes"]):
        for axes, metric, style in curves:
            values = [epoch["classes"][class_name][metric] for epoch in epochs]
            label = f"{metric}, {class_name}"
            axes.plot(steps, values, style, color=format_class_colour(class_index), label=label)
    ap_axes.plot(steps, [epoch["mAP"] for epoch in epochs], "ko-", label="mAP")
    ap_axes.set(title="validation", ylim=(0, 1))
    precision_recall_axes.set(
        title=f"validation at score ≥ {epochs[0]['threshold']}", xlabel="step", ylim=(0, 1)
    )


@disable_mathtext
def plot_training_curves(history: dict[str, list[dict[str, Any]]], path: Path) -> None:
    """Plot the losses, AP, label counts per image, and the teacher's precision and recall.

    Args:
        history: A record for each logged step under "steps", and one for each validation under
            "epochs", which must not be empty.
        path: The image file to write.
    """
    figure = Figure(figsize=(13, 8), layout="constrained")
    loss_axes, ap_axes, label_axes, precision_recall_axes = figure.subplots(2, 2, sharex=True).flat
    _plot_step_metrics(history["steps"], loss_axes, label_axes)
    _plot_validation_metrics(history["epochs"], ap_axes, precision_recall_axes)
    for axes in figure.axes:
        if axes.lines:
            axes.legend(fontsize="x-small", ncols=2, handlelength=4)
    save_figure(figure, path, dpi=90)
