"""Resampling the evaluated pairs in units that are independent, which neighbouring frames are not.

A resample draws flights with replacement. If there are few, it also draws contiguous segments
within each drawn flight. A segment never divides the pairs that share a view.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

from act.datasets.flight_groups import group_by_flight
from act.datasets.index.near_duplicates import find_view_starts
from act.evaluation.average_precision import Matches, integrate_precision

CONFIDENCE = 0.95
_RESAMPLE_COUNT = 1000
_SEGMENT_COUNT = 20  # over all flights: with as many flights, none is divided
_MAX_FLIGHT_COUNT = 100  # more are merged, which bounds the memory and keeps them independent
_FALLBACK_SEGMENT_COUNT = 5  # if all pairs share one view
_MAX_CHUNK_ELEMENTS = 2**21


class Resamples(NamedTuple):
    """R resamples of P pairs, which are divided into U units.

    Attributes:
        pair_units: The unit of each pair, (P,).
        weights: The number of times that each resample draws each unit, (R, U).
        flight_count: The number of flights.
        independent_count: The number of units that are independent. It is U, or 1 for one view.
    """

    pair_units: np.ndarray
    weights: np.ndarray
    flight_count: int
    independent_count: int

    def sum_values(self, pair_values: np.ndarray) -> np.ndarray:
        """Return the sum (R,) of `pair_values` (P,) in each resample."""
        return self.weights @ np.bincount(self.pair_units, pair_values, self.weights.shape[1])

    def compute_interval(self, values: np.ndarray) -> list[float] | None:
        """Return the confidence interval of a statistic, given its value (R,) in each resample.

        This is the expanded percentile interval (Hesterberg, 2015), which allows for few flights.
        It is None for a single pair. Resamples in which the statistic is NaN are omitted.
        """
        if self.weights.shape[1] < 2 or np.isnan(values).all():
            return None
        count = max(self.flight_count if self.flight_count > 1 else self.independent_count, 2)
        tail = ndtr(np.sqrt(count / (count - 1)) * stdtrit(count - 1, (1 - CONFIDENCE) / 2))
        return np.nanquantile(values, (tail, 1 - tail)).tolist()


def _divide_flight(flight: list[int], starts: Sequence[int], max_count: int) -> list[list[int]]:
    """Divide `flight` into at most `max_count` segments, which begin at some of `starts`."""
    boundaries = [group[0] for group in np.array_split(starts, min(max_count, len(starts)))]
    return [flight[start:end] for start, end in itertools.pairwise([*boundaries, len(flight)])]


def draw_resamples(stems: Sequence[str], view_descriptors: Sequence[np.ndarray]) -> Resamples:
    """Draw the resamples of the pairs `stems`. They are the same for the same pairs."""
    indices = {stem: index for index, stem in enumerate(stems)}
    flights = [[indices[stem] for stem in flight] for flight in group_by_flight(stems)]
    flight_count = len(flights)
    if (max_count := _SEGMENT_COUNT // flight_count) > 1:
        segments = [
            _divide_flight(
                flight, find_view_starts([view_descriptors[index] for index in flight]), max_count
            )
            for flight in flights
        ]
    else:
        segments = [
            [list(itertools.chain(*flights[start::_MAX_FLIGHT_COUNT]))]
            for start in range(min(flight_count, _MAX_FLIGHT_COUNT))
        ]
    if (independent_count := sum(map(len, segments))) == 1:
        segments = [_divide_flight(flights[0], range(len(stems)), _FALLBACK_SEGMENT_COUNT)]
    pair_units = np.zeros(len(stems), int)
    for unit, segment in enumerate(itertools.chain(*segments)):
        pair_units[segment] = unit

    rng = np.random.default_rng(0)

    def draw_uniformly(repeats: np.ndarray, count: int) -> np.ndarray:
        return rng.multinomial(repeats * count, np.full(count, 1 / count))

    flight_weights = draw_uniformly(np.ones(_RESAMPLE_COUNT, int), len(segments))
    weights = np.hstack(list(map(draw_uniformly, flight_weights.T, map(len, segments))))
    return Resamples(pair_units, weights.astype(float), flight_count, independent_count)


def resample_average_precision(
    matches: Matches, class_index: int, resamples: Resamples, eleven_points: bool
) -> np.ndarray:
    """Return one class's AP (R,) in each resample, or NaN where that has none of its objects."""
    object_counts = resamples.sum_values(matches.count_objects_by_image(class_index))
    in_class = matches.classes == class_index
    order = np.argsort(-matches.scores[in_class], kind="stable")
    units = np.repeat(resamples.pair_units, matches.detection_counts)[in_class][order]
    is_true_positive = matches.true_positives[in_class][order]
    # Precision peaks only at true positives, so the curve needs only the counts up to each of them.
    point_count, unit_count = int(is_true_positive.sum()), resamples.weights.shape[1]
    rows = np.cumsum(is_true_positive) - is_true_positive
    cumulative_counts = np.zeros((2, unit_count, point_count + 1), np.float32)
    np.add.at(cumulative_counts[0], (units, rows), is_true_positive)
    np.add.at(cumulative_counts[1], (units, rows), 1)
    cumulative_counts = cumulative_counts[..., :-1].cumsum(-1)

    precisions = np.zeros(len(object_counts))
    chunk_size = max(_MAX_CHUNK_ELEMENTS // (point_count + 1), 1)
    for start in range(0, len(precisions), chunk_size):
        chunk = slice(start, start + chunk_size)
        true_positives, detections = resamples.weights[chunk].astype(np.float32) @ cumulative_counts
        recall = true_positives / np.maximum(object_counts[chunk, None], 1)
        precision = true_positives / np.maximum(detections, 1)
        precisions[chunk] = integrate_precision(recall, precision, eleven_points)
    return np.where(object_counts > 0, precisions, np.nan)
