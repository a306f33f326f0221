"""Matching the vehicles of two overlapping stills, whose poses have errors.

GPS and yaw errors can exceed the distance between parked cars, but they move all vehicles of a
still together. So the rotation and the shift that align most of them are chosen, and then refined.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import cv2
import numpy as np

from act.mapping.projection import GroundBoxes

_VOTER_COUNT = 96  # the detections that vote for a rotation and a shift
_MIN_VOTER_COUNT = 6
_ROTATIONS = np.radians(np.linspace(-9, 9, 13))
_SHIFT_RADIUS = 4  # in expected position errors
_MAX_SHIFT = 24  # in metres
_MIN_KNOWN_PAIR_COUNT = 8  # with which no vote is needed
_PENALTY = 0.02  # in votes for each voter, for a shift of one expected position error
_BIN_SIZE = 0.6  # in metres
_CENTRE_NOISE = 0.3  # in metres
_MAX_STRAIN = 0.06  # the relative rotation in radians, or scale error, that is expected


def _to_coordinates(points: np.ndarray) -> np.ndarray:
    return np.stack([points.real, points.imag], -1)


def build_tree(points: np.ndarray) -> Any:
    """Return SciPy's `KDTree` of the ground `points` (N)."""
    from scipy.spatial import KDTree

    return KDTree(_to_coordinates(points))


def contains_points(view_matrices: np.ndarray, points: np.ndarray, margin: float = 0) -> np.ndarray:
    """Return whether each view (..., 3, 3) shows the ground `points` (N), as (..., N).

    `margin` enlarges the views by that fraction.
    """
    projected = view_matrices @ np.array([points.real, points.imag, np.ones(len(points))])
    return abs(projected[..., :2, :]).max(-2) < (1 + margin) * projected[..., 2, :]


class GroundStill:
    """The ground `boxes` of one still, and its result of `compute_view_matrix`."""

    def __init__(self, boxes: GroundBoxes, view_matrix: np.ndarray) -> None:
        self.boxes = boxes
        self.view_matrix = view_matrix

    @cached_property
    def _tree(self) -> Any:
        return build_tree(self.boxes.centres)

    def find_nearest(self, points: np.ndarray, count: int) -> np.ndarray:
        """Return the indices (N, at most `count`) of the boxes nearest to each of `points` (N)."""
        count = min(count, len(self.boxes.centres))
        return self._tree.query(_to_coordinates(points), count)[1].reshape(len(points), count)


def compute_similarities(axes: np.ndarray, other_axes: np.ndarray) -> np.ndarray:
    """Compare the lengths and the directions of `GroundBoxes.axes`. 1 is equal, and 0 unlike."""
    differences = np.minimum(abs(axes - other_axes), abs(axes + other_axes))
    return np.exp(-((differences / (0.3 * abs(axes) + 0.3)) ** 2))


def _vote_for_pairs(still: GroundStill, reference: GroundStill) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices in both stills of pairs that support the best rotation and shift."""
    boxes, others = still.boxes, reference.boxes
    is_inside = contains_points(reference.view_matrix, boxes.centres)
    # Voters from the middle of the overlap have their partner in view under every shift.
    middle = boxes.centres[is_inside].mean() if is_inside.any() else others.centres.mean()
    order = np.lexsort([abs(boxes.centres - middle), boxes.is_truncated, ~is_inside])
    voters = order[: np.clip(is_inside.sum(), _MIN_VOTER_COUNT, _VOTER_COUNT)]
    error = boxes.errors[voters].mean()
    radius = min(_SHIFT_RADIUS * error, _MAX_SHIFT)
    is_candidate = abs(others.centres - boxes.centres[voters, None]) < radius
    is_candidate &= is_inside[voters, None] | contains_points(still.view_matrix, others.centres)
    rows, columns = np.nonzero(is_candidate)
    if not len(rows := voters[rows]):
        return rows, columns
    similarities = compute_similarities(boxes.axes[rows], others.axes[columns])
    is_truncated = boxes.is_truncated[rows] | others.is_truncated[columns]
    votes = np.where(is_truncated, 0.3, 0.1 + 0.9 * similarities)

    # A Hough transform: each pair votes for one shift under each rotation about the voters' mean.
    points = boxes.centres[rows]
    rotated = (points - points.mean()) * np.expm1(1j * _ROTATIONS)[:, None] + points
    shifts = (others.centres[columns] - rotated) / _BIN_SIZE  # (rotations, pairs)
    half_size = math.ceil(radius / _BIN_SIZE) + 3
    size = 2 * half_size + 1
    x, y = (np.rint(part).clip(-half_size, half_size) for part in (shifts.real, shifts.imag))
    bins = (np.arange(len(_ROTATIONS))[:, None] * size + y + half_size) * size + x + half_size
    histogram = np.bincount(
        bins.astype(int).ravel(), np.tile(votes, len(_ROTATIONS)), len(_ROTATIONS) * size**2
    )
    kernel = np.array([0.5, 1, 0.5])
    scores = cv2.sepFilter2D(histogram.reshape(-1, size), -1, kernel, kernel)
    offsets = np.arange(-half_size, half_size + 1)
    # In a full car park, many shifts get equal votes but for noise, which grows with their number.
    penalty = _PENALTY * len(voters)
    offset_penalties = penalty * (offsets * _BIN_SIZE / error) ** 2
    scores = scores.reshape(-1, size, size) - (offset_penalties + offset_penalties[:, None])
    scores -= 0.5 * penalty * (_ROTATIONS[:, None, None] / _MAX_STRAIN) ** 2
    rotation, best_y, best_x = np.unravel_index(scores.argmax(), scores.shape)
    is_inlier = abs(shifts[rotation] - complex(offsets[best_x], offsets[best_y])) < 1.5
    return rows[is_inlier], columns[is_inlier]


def _fit_affine(
    points: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """Fit z ↦ z + shift + a·z + b·z̄. A prior keeps a and b near 0 where `points` are few."""
    centre = np.average(points, weights=weights)

    def build_terms(points: np.ndarray) -> np.ndarray:
        return np.array([np.ones(len(points)), points - centre, np.conj(points - centre)])

    terms = build_terms(points)
    weighted = terms.conj() * weights
    prior = np.diag([0, 1, 4]) * (_CENTRE_NOISE / _MAX_STRAIN) ** 2
    coefficients = np.linalg.solve(weighted @ terms.T + prior, weighted @ (targets - points))
    return lambda points: points + coefficients @ build_terms(points)


def _match_centres(
    points: np.ndarray, boxes: GroundBoxes, reference: GroundStill
) -> tuple[np.ndarray, np.ndarray]:
    """Match `boxes`, moved to `points`, one to one: a centre must be within the longer box."""
    others = reference.boxes
    nearest = reference.find_nearest(points, 3)
    is_longer = abs(boxes.axes[:, None]) >= abs(others.axes[nearest])
    axes = np.where(is_longer, boxes.axes[:, None], others.axes[nearest])
    half_widths = np.maximum(boxes.widths[:, None], others.widths[nearest]) / 2
    offsets = (others.centres[nearest] - points[:, None]) * np.exp(-1j * np.angle(axes))
    distances = np.maximum(
        abs(offsets.real) / (abs(axes) / 2 + _CENTRE_NOISE),
        abs(offsets.imag) / (half_widths + _CENTRE_NOISE),
    )
    rows = np.argsort(distances.min(1))[: np.count_nonzero(distances.min(1) < 1)]
    columns, first_rows = np.unique(nearest[rows, distances[rows].argmin(1)], return_index=True)
    return rows[first_rows], columns


def match_stills(
    still: GroundStill, reference: GroundStill, rows: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices (M) in `still` and in `reference` of the vehicles that both show.

    `rows` and `columns` are those indices for the vehicles that are matched already.
    """
    boxes, others = still.boxes, reference.boxes
    if needs_vote := len(rows) < _MIN_KNOWN_PAIR_COUNT:
        rows, columns = _vote_for_pairs(still, reference)
    for _ in range(2 if needs_vote else 1):  # the voters cover only the middle of the overlap
        if len(rows):
            weights = np.where(boxes.is_truncated[rows] | others.is_truncated[columns], 0.05, 1)
            transform = _fit_affine(boxes.centres[rows], others.centres[columns], weights)
            rows, columns = _match_centres(transform(boxes.centres), boxes, reference)
    return rows, columns
