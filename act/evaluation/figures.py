"""The figures of `act test`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from act.datasets.source import PairSource
from act.errors import escape_control_characters
from act.evaluation.average_precision import Matches, compute_precision_curve
from act.evaluation.error_analysis import EvaluatedPair, match_objects
from act.formats.images import write_image
from act.visualization.boxes import format_class_colour
from act.visualization.montage import draw_comparison
from act.visualization.plots import disable_mathtext, save_figure


@disable_mathtext
def plot_precision_recall(path: Path, matches: Matches, classes: Sequence[str]) -> None:
    """Plot the precision-recall curve of each class that has objects."""
    figure = Figure(figsize=(7, 5), layout="constrained")
    axes = figure.subplots()
    class_indices = np.unique(matches.objects)
    lines = [
        axes.plot(*compute_precision_curve(matches, index), color=format_class_colour(index))[0]
        for index in class_indices
    ]
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
    axes.legend(lines, [escape_control_characters(classes[index]) for index in class_indices])
    axes.grid(alpha=0.3)
    save_figure(figure, path, dpi=100)


@disable_mathtext
def plot_confusion_matrix(
    path: Path, counts: np.ndarray, classes: Sequence[str], score_threshold: float
) -> None:
    """Plot a matrix of `compute_confusion_matrix`, shading each cell by its fraction of its row."""
    height_inches = 4 + 0.4 * min(len(counts), 40)
    figure = Figure(figsize=(height_inches + 0.5, height_inches), layout="constrained")
    axes = figure.subplots()
    fractions = counts / counts.sum(1, keepdims=True).clip(1)
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(counts).tolist():
        colour = "white" if fractions[row, column] > 0.6 else "black"
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour)
    names = [escape_control_characters(name) for name in classes]
    axes.set_xticks(range(len(counts)), [*names, "missed"], rotation=45, ha="right")
    axes.set_yticks(range(len(counts)), [*names, "background"])
    axes.set(xlabel="detected", ylabel="labelled", title=f"score ≥ {score_threshold:.3f}")
    save_figure(figure, path, dpi=100)


def draw_worst_pairs(
    directory: Path,
    worst_pairs: Sequence[tuple[int, EvaluatedPair]],
    source: PairSource,
    iou_threshold: float,
) -> None:
    """Write worst_N.jpg, with its errors circled, for each (error count, pair)."""
    for rank, (_, pair) in enumerate(worst_pairs, 1):
        detections = pair.detections.to_labels()
        matches = match_objects(pair.detections, pair.labels, iou_threshold)
        matched = detections[matches.detection_indices]
        is_misclassified = matched.classes != pair.labels.classes[matches.label_indices]
        detection_marks = {
            "false": detections.boxes[matches.is_background],
            "wrong class": matched.boxes[is_misclassified],
        }
        label_marks = {"missed": pair.labels.boxes[matches.is_undetected]}
        counts = (f"{len(boxes)} {name}" for name, boxes in (label_marks | detection_marks).items())
        image = draw_comparison(
            source.images(pair.stem),
            detections,
            [pair.labels] * 2,
            source.classes,
            f"{pair.stem}: {', '.join(counts)}",
            (detection_marks, label_marks),
        )
        write_image(directory / f"worst_{rank}.jpg", image)
