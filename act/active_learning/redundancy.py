"""How much a candidate repeats the pairs that are already labelled or selected."""

from enum import IntEnum

import numpy as np

from act.datasets.index.near_duplicates import PairSummary

_MAX_COMPARED_PAIRS = 256  # for each candidate


class Redundancy(IntEnum):
    """A candidate's relation to the most similar known pair. Lower levels are selected first."""

    NONE = 0
    SAME_VIEW = 1  # with other vehicles, as from a fixed camera
    NEAR_DUPLICATE = 2  # never selected


class KnownPairs:
    """The pairs that need no further label."""

    def __init__(self) -> None:
        self._summaries: list[PairSummary] = []
        self._layouts: list[np.ndarray] = []

    def add_pair(self, summary: PairSummary) -> None:
        """Add a labelled, evaluated or selected pair."""
        self._summaries.append(summary)
        self._layouts.append(summary.compute_layout())

    def _list_neighbours(self, summary: PairSummary) -> list[PairSummary]:
        """Return the pairs whose layout is nearest, in that order, so that a search ends early."""
        layout = summary.compute_layout()
        distances = np.abs(np.reshape(self._layouts, (-1, len(layout))) - layout).sum(1)
        return [self._summaries[index] for index in distances.argsort()[:_MAX_COMPARED_PAIRS]]

    def exceeds_level(self, summary: PairSummary, level: Redundancy) -> bool:
        """Return whether the redundancy of a pair, which is at least `level`, is above it."""
        return any(
            known.shares_view(summary)
            and (level == Redundancy.NONE or known.is_near_duplicate(summary))
            for known in self._list_neighbours(summary)
        )
