"""Batched geometry of tracks. An oriented box is represented by its centre and its shape matrix.

The shape matrix is R diag(w², h²) Rᵀ, for the box's rotation R. It has no ambiguity of angle or of
edge order, and it is a covariance whose standard deviations are the box's length and width.
"""

import numpy as np

_MIN_SIDE_LENGTH = 4  # in pixels; the error of a smaller box no longer shrinks with it
_DUPLICATE_DISTANCE = 0.3  # in box sizes
_MIN_DEPTH = 1e-9


def compute_shapes(boxes: np.ndarray) -> np.ndarray:
    """Return the shape matrices (N, 2, 2) of `boxes` (N, 5)."""
    length, width = np.maximum(boxes[:, 2:4].T, _MIN_SIDE_LENGTH).astype(float) ** 2
    cos, sin = np.cos(boxes[:, 4]), np.sin(boxes[:, 4])
    mixed = (length - width) * cos * sin
    entries = length * cos**2 + width * sin**2, mixed, mixed, length * sin**2 + width * cos**2
    return np.stack(entries, 1).reshape(-1, 2, 2)


def compute_determinants(matrices: np.ndarray) -> np.ndarray:
    """Return the determinants of `matrices` (..., 2, 2), many times as fast as `np.linalg.det`."""
    return matrices[..., 0, 0] * matrices[..., 1, 1] - matrices[..., 0, 1] * matrices[..., 1, 0]


def invert_symmetric(matrices: np.ndarray) -> np.ndarray:
    """Return the inverses of symmetric `matrices` (N, 2, 2)."""
    adjugates = matrices[:, ::-1, ::-1] * [[1, -1], [-1, 1]]
    return adjugates / compute_determinants(matrices)[:, None, None]


def compute_squared_distances(vectors: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """Return the squared Mahalanobis lengths of `vectors` (..., 2) under (..., 2, 2)."""
    x, y = vectors[..., 0], vectors[..., 1]
    a, b, c = covariances[..., 0, 0], covariances[..., 0, 1], covariances[..., 1, 1]
    return (c * x * x - 2 * b * x * y + a * y * y) / (a * c - b * b)


def select_distinct_boxes(boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the indices of the `boxes` (N, 5) that share no centre with one of a higher score."""
    order = np.flatnonzero(np.isfinite(boxes).all(1))
    order = order[np.argsort(boxes[order, 0])]
    boxes, scores = boxes[order], scores[order]
    # Each box is paired with those to its right, as far as the longest box could matter.
    reach = _DUPLICATE_DISTANCE * boxes[:, 2:4].max(initial=_MIN_SIDE_LENGTH)
    counts = np.searchsorted(boxes[:, 0], boxes[:, 0] + reach, "right") - np.arange(len(boxes)) - 1
    first = np.repeat(np.arange(len(boxes)), counts)
    second = first + 1 + np.arange(len(first)) - np.repeat(counts.cumsum() - counts, counts)
    is_near = np.abs(boxes[first, 1] - boxes[second, 1]) < reach
    first, second = first[is_near], second[is_near]
    shapes = (compute_shapes(boxes[first]) + compute_shapes(boxes[second])) / 2
    distances = compute_squared_distances(boxes[first, :2] - boxes[second, :2], shapes)
    lower_scoring = np.where(scores[first] < scores[second], first, second)
    return np.sort(np.delete(order, lower_scoring[distances < _DUPLICATE_DISTANCE**2]))


def transform_covariances(covariances: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Return M C Mᵀ for each of `covariances` and `matrices`."""
    return matrices @ covariances @ np.ascontiguousarray(matrices.swapaxes(-1, -2))


def warp_points(points: np.ndarray, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Apply a homography with a positive determinant to `points` (N, 2).

    Returns:
        The points, and the Jacobian (N, 2, 2) at each. Both are NaN for a point behind the camera.
    """
    homogeneous = points @ matrix[:, :2].T + matrix[:, 2]
    depths = np.where(homogeneous[:, 2:] > _MIN_DEPTH, homogeneous[:, 2:], np.nan)
    warped = homogeneous[:, :2] / depths
    return warped, (matrix[:2, :2] - warped[:, :, None] * matrix[2, :2]) / depths[:, None]


def normalise_homography(matrix: np.ndarray) -> np.ndarray:
    """Scale `matrix` to a determinant of 1, so that a long product of matrices stays finite."""
    return matrix / np.cbrt(np.linalg.det(matrix))
