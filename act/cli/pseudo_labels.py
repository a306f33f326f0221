"""`act pseudo-labels`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from act.cli.options import PositiveInt
from act.cli.table import print_table


def run_command(
    run_directory: Path,
    /,
    *,
    data_root: Path | None = None,
    max_pairs: Annotated[PositiveInt, Parameter(name="--pairs")] = 500,
) -> None:
    """Evaluate the pseudo-labels of a run's RGB, IR and fused branches against withheld labels.

    Args:
        run_directory: A run directory that has its checkpoint.
        data_root: The data set's directory, if it has moved.
        max_pairs: The maximum number of pairs (default: 500).
    """
    from act.evaluation.pseudo_labels import evaluate_pseudo_labels

    result = evaluate_pseudo_labels(run_directory, data_root, max_pairs)
    rows = (
        [branch, *(f"{value:.3f}" for value in scores.values())]
        for branch, scores in result["paths"].items()
    )
    print_table("branch", ("precision", "recall", "F1"), rows)
    print(
        f"On {result['pairs']} {result['split']} pairs, at the score threshold "
        f"{result['threshold']} and IoU 0.5."
    )
