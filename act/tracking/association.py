"""Assignment of detections to tracks. A cost is about -2 times a log-likelihood."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree

from act.tracking.geometry import compute_determinants, compute_squared_distances

_CANDIDATE_COUNT = 6  # the nearest detections that a prediction considers
_MAX_COST = 16
_MAX_SQUARED_DISTANCE = 16  # Mahalanobis
_OVERLAP_DISTANCE = 0.6  # in box sizes; a detection this near is a candidate at any covariance
_DEGREES_OF_FREEDOM = 8  # of Student's t, as a truncated or half-hidden vehicle's box jumps
_SHAPE_WEIGHT = 20  # of the Bhattacharyya distance: a 2:1 box at a right angle costs 4.5


class Predictions(NamedTuple):
    """The M positions at which tracks expect a detection. A track may have several.

    Attributes:
        track_indices: (M).
        centres: (M, 2).
        covariances: (M, 2, 2), of a detection's centre.
        shapes: (M, 2, 2).
        penalties: (M), added to the costs.
    """

    track_indices: np.ndarray
    centres: np.ndarray
    covariances: np.ndarray
    shapes: np.ndarray
    penalties: np.ndarray


def _compute_costs(
    predictions: Predictions, centres: np.ndarray, shapes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the prediction index, the detection index and the cost of each possible match."""
    neighbour_ranks = np.arange(min(_CANDIDATE_COUNT, len(centres))) + 1
    _, neighbours = KDTree(centres).query(predictions.centres, neighbour_ranks)
    offsets = centres[neighbours] - predictions.centres[:, None]
    distances = compute_squared_distances(offsets, predictions.covariances[:, None])
    size_distances = compute_squared_distances(offsets, predictions.shapes[:, None])
    is_candidate = (distances < _MAX_SQUARED_DISTANCE) | (size_distances < _OVERLAP_DISTANCE**2)
    rows, columns = np.nonzero(is_candidate)[0], neighbours[is_candidate]

    predicted, detected = predictions.shapes[rows], shapes[columns]
    predicted_areas = compute_determinants(predicted)
    shape_ratios = compute_determinants((predicted + detected) / 2) / np.sqrt(
        predicted_areas * compute_determinants(detected)
    )
    costs = (
        (_DEGREES_OF_FREEDOM + 2) * np.log1p(distances[is_candidate] / _DEGREES_OF_FREEDOM)
        + np.log(compute_determinants(predictions.covariances)[rows] / predicted_areas)
        + _SHAPE_WEIGHT / 2 * np.log(shape_ratios)
        + predictions.penalties[rows]
    )
    is_possible = costs < _MAX_COST
    return rows[is_possible], columns[is_possible], costs[is_possible]


def assign_detections(
    predictions: Predictions, centres: np.ndarray, shapes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the matched predictions and detections, with the least total cost.

    Each track, and each detection with its `centres` (N, 2) and `shapes`, is matched at most once.
    """
    if not (len(centres) and len(predictions.centres)):
        return np.zeros(0, int), np.zeros(0, int)
    rows, columns, costs = _compute_costs(predictions, centres, shapes)
    tracks = predictions.track_indices[rows]
    order = np.argsort(costs)
    _, cheapest = np.unique((tracks * len(centres) + columns)[order], return_index=True)
    rows, columns, costs, tracks = (v[order[cheapest]] for v in (rows, columns, costs, tracks))

    # Most matches have no competitor, and the solver's time is cubic in the number of the others.
    is_match = (np.bincount(tracks)[tracks] == 1) & (np.bincount(columns)[columns] == 1)
    if (contested := np.flatnonzero(~is_match)).size:
        cells = tuple(np.unique(v[contested], return_inverse=True)[1] for v in (tracks, columns))
        gains = np.zeros([indices.max() + 1 for indices in cells])
        gains[cells] = _MAX_COST - costs[contested]
        is_assigned = np.zeros(gains.shape, bool)
        is_assigned[linear_sum_assignment(gains, maximize=True)] = True
        is_match[contested] = is_assigned[cells]
    return rows[is_match], columns[is_match]
