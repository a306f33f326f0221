"""Projection of points, boxes and images by a (3, 3) homography and a lens.

Coordinates are in the frame of `act.ops`.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import cv2
import numpy as np

from act.structures.labels import Labels, transform_boxes
from act.structures.pair import make_affine, to_opencv_matrix
from act.structures.size import Size, get_image_size

_INVERSION_STEP_COUNT = 40


class Lens(NamedTuple):
    """The distortion of an image, as the Brown-Conrady polynomial that removes it.

    The polynomial's origin is the image's centre, and its unit is half the image's diagonal, so the
    coefficients do not depend on the resolution.

    Attributes:
        coefficients: k1, k2, p1 and p2, of which any last ones may be omitted. A positive k1
            removes barrel distortion.
        size: The (width, height) of the image.
    """

    coefficients: tuple[float, ...]
    size: Size

    def _compute_terms(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the radial factor (..., 1) and the tangential shift (..., 2) at `points`."""
        k1, k2, p1, p2 = (*self.coefficients, 0, 0, 0, 0)[:4]
        unit = np.hypot(*self.size) / 2
        vectors = (points - np.divide(self.size, 2)) / unit
        # Beyond the corners, the polynomial could fold distant points back into the image.
        vectors /= np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1)
        squared_radii = np.sum(vectors**2, -1, keepdims=True)
        decentring = np.array([p2, p1])
        shifts = squared_radii * decentring + 2 * vectors * (vectors @ decentring)[..., None]
        return 1 + squared_radii * (k1 + k2 * squared_radii), unit * shifts

    def undistort_points(self, points: np.ndarray) -> np.ndarray:
        """Map points (..., 2) of the image to those of an image without distortion."""
        centre = np.divide(self.size, 2)
        factors, shifts = self._compute_terms(points)
        return centre + (points - centre) * factors + shifts

    def distort_points(self, points: np.ndarray) -> np.ndarray:
        """Invert `undistort_points`, by fixed-point iteration."""
        centre = np.divide(self.size, 2)
        distorted = points
        for _ in range(_INVERSION_STEP_COUNT):
            factors, shifts = self._compute_terms(distorted)
            distorted = (distorted + centre + (points - centre - shifts) / factors) / 2
        return distorted

    def is_invertible(self) -> bool:
        """Return whether `distort_points` recovers the image's diagonals to 0.1 pixels."""
        width, height = self.size
        points = np.linspace([(0, 0), (width, 0)], [(width, height), (0, height)], 33)
        with np.errstate(all="ignore"):
            errors = self.distort_points(self.undistort_points(points)) - points
        return bool(np.abs(errors).max() < 0.1)


def project_points(points: np.ndarray, matrix: np.ndarray, lens: Lens | None = None) -> np.ndarray:
    """Apply a homography to points (..., 2), and then the distortion of `lens`."""
    homogeneous = points @ matrix[:, :2].T + matrix[:, 2]
    projected = homogeneous[..., :2] / homogeneous[..., 2:]
    return lens.distort_points(projected) if lens else projected


def unproject_points(
    points: np.ndarray, matrix: np.ndarray, lens: Lens | None = None
) -> np.ndarray:
    """Invert `project_points`."""
    return project_points(lens.undistort_points(points) if lens else points, np.linalg.inv(matrix))


def _map_corners(boxes: np.ndarray, map_points: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Return the minimum-area rectangles (N, 5) around the mapped corners of `boxes`."""
    corners = map_points(Labels(boxes).corners).astype(np.float32)
    rectangles = (cv2.minAreaRect(np.asarray(quadrilateral)) for quadrilateral in corners)
    rows = [(*centre, *size, np.radians(degrees)) for centre, size, degrees in rectangles]
    return transform_boxes(np.reshape(rows, (-1, 5)), np.eye(3))


def project_boxes(boxes: np.ndarray, matrix: np.ndarray, lens: Lens | None = None) -> np.ndarray:
    """Apply `project_points` to boxes (N, 5), and return them as `transform_boxes` does.

    Unless the map only scales and translates, each result is the minimum-area rectangle around the
    projected corners.
    """
    if not (lens or matrix[0, 1] or matrix[1, 0] or matrix[2, :2].any()):
        return transform_boxes(boxes, matrix / matrix[2, 2])
    return _map_corners(boxes, partial(project_points, matrix=matrix, lens=lens))


def unproject_boxes(boxes: np.ndarray, matrix: np.ndarray, lens: Lens | None = None) -> np.ndarray:
    """Invert `project_boxes`."""
    if not lens:
        return project_boxes(boxes, np.linalg.inv(matrix))
    return _map_corners(boxes, partial(unproject_points, matrix=matrix, lens=lens))


def make_pixel_centres(size: Size) -> np.ndarray:
    """Return the x and y (H, W, 2) of the centre of each pixel."""
    return np.indices(size[::-1])[::-1].transpose(1, 2, 0) + 0.5


def compute_local_scales(matrix: np.ndarray, output_size: Size) -> np.ndarray:
    """Return a homography's scale factors (2) along x and y, at the centre of its output."""
    centre = unproject_points(np.divide(output_size, 2), matrix)
    return np.linalg.norm(
        project_points(centre + np.eye(2), matrix) - project_points(centre, matrix), axis=1
    )


@lru_cache(maxsize=8)
def _undistort_pixel_centres(lens: Lens) -> np.ndarray:
    return np.ascontiguousarray(lens.undistort_points(make_pixel_centres(lens.size)), np.float32)


def warp_perspective(
    image: np.ndarray, matrix: np.ndarray, output_size: Size, lens: Lens | None = None
) -> np.ndarray:
    """Apply `project_points` to an image, whose border is replicated. `lens` has `output_size`.

    A homography that downscales is preceded by area averaging, which prevents aliasing.
    """
    if (scale := compute_local_scales(matrix, output_size).max()) < 0.75:
        size = np.array(get_image_size(image))
        reduced_size = np.maximum(np.rint(scale * size), 1).astype(int)
        matrix = matrix @ make_affine(*(size / reduced_size))
        image = cv2.resize(image, tuple(reduced_size), interpolation=cv2.INTER_AREA)
    if lens:
        to_source = make_affine(x=-0.5, y=-0.5) @ np.linalg.inv(matrix)
        points = cv2.perspectiveTransform(_undistort_pixel_centres(lens), to_source)
        return cv2.remap(image, points, np.empty(0), cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE)
    return cv2.warpPerspective(
        image, to_opencv_matrix(matrix), output_size, None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE
    )
