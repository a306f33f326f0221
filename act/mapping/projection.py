"""Projection of image boxes on to level ground.

A point on the ground is a complex number, east + north·i, in metres.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from act.structures.size import Size

MIN_DEPRESSION = 10  # in degrees below the horizon. There, 1° of pitch is 10% of the distance.

# The assumed standard errors, which are typical of a drone without RTK.
GPS_ERROR = 2.5  # in metres
HEIGHT_ERROR = 2.0  # in metres, of the barometer and the terrain
YAW_ERROR = 2.0  # in degrees
PITCH_ERROR = 0.5  # in degrees

_FILM_DIAGONAL = math.hypot(36, 24)  # in millimetres
_EDGE_MARGIN = 1.5  # in pixels
_TRUNCATED_WEIGHT = 1e-3


class Pose(NamedTuple):
    """A camera above level ground. The angles are those of `Telemetry`.

    Attributes:
        position: The WGS 84 latitude and longitude, in degrees.
        height: The height above the ground, in metres.
        focal_length: In pixels.
        image_size: The (width, height) of the image, whose centre is on the optical axis.
        position_step: The step to which `position` was rounded, in metres.
    """

    position: tuple[float, float]
    height: float
    yaw: float
    pitch: float
    roll: float
    focal_length: float
    image_size: Size
    position_step: float = 0


class GroundBoxes(NamedTuple):
    """N boxes on the ground. Each attribute has the shape (N).

    Attributes:
        centres: Ground points.
        axes: The vectors along the long sides, with their lengths. Their signs are arbitrary.
        widths: The lengths of the short sides, in metres.
        errors: The expected distances from the true positions, in metres.
        is_truncated: Whether the box touches the image's edge, so that it may be incomplete.
    """

    centres: np.ndarray
    axes: np.ndarray
    widths: np.ndarray
    errors: np.ndarray
    is_truncated: np.ndarray

    @property
    def weights(self) -> np.ndarray:
        """The weights with which several views of one vehicle are averaged."""
        return np.where(self.is_truncated, _TRUNCATED_WEIGHT, 1) / self.errors**2


def convert_focal_length(equivalent_millimetres: float, image_size: Size) -> float:
    """Convert a 35 mm-equivalent focal length to pixels.

    It refers to the sensor's diagonal. An image wider than 3:2, such as 16:9 video, is taken as
    the full width of a 4:3 sensor.
    """
    short_side, long_side = sorted(image_size)
    diagonal = 1.25 * long_side if long_side > 1.55 * short_side else math.hypot(*image_size)
    return equivalent_millimetres * diagonal / _FILM_DIAGONAL


def convert_field_of_view(diagonal_degrees: float, image_size: Size) -> float:
    """Convert a diagonal field of view to a focal length in pixels."""
    return math.hypot(*image_size) / 2 / math.tan(math.radians(diagonal_degrees) / 2)


def compute_ray_matrix(pose: Pose) -> np.ndarray:
    """Return the (3, 3) map from a pixel (x, y, 1) to the direction (east, north, down)."""
    (sin_yaw, sin_pitch, sin_roll), (cos_yaw, cos_pitch, cos_roll) = (
        function(np.radians([pose.yaw, pose.pitch, pose.roll])) for function in (np.sin, np.cos)
    )
    forward = np.array([sin_yaw * cos_pitch, cos_yaw * cos_pitch, -sin_pitch])
    level_right = np.array([cos_yaw, -sin_yaw, 0])
    level_down = np.array([sin_yaw * sin_pitch, cos_yaw * sin_pitch, cos_pitch])
    right = (cos_roll * level_right + sin_roll * level_down) / pose.focal_length
    down = (cos_roll * level_down - sin_roll * level_right) / pose.focal_length
    width, height = pose.image_size
    return np.array([right, down, forward - right * width / 2 - down * height / 2]).T


def compute_view_matrix(pose: Pose, nadir: complex) -> np.ndarray:
    """Return the homography from the ground (east, north, 1) to the image, as [-1, 1]².

    The third coordinate is positive in front of the camera, which is above the point `nadir`.
    """
    width, height = pose.image_size
    to_pixels = np.array([[width / 2, 0, width / 2], [0, height / 2, height / 2], [0, 0, 1]])
    to_rays = np.array([[1, 0, -nadir.real], [0, 1, -nadir.imag], [0, 0, pose.height]])
    return np.linalg.solve(compute_ray_matrix(pose) @ to_pixels, to_rays)


def estimate_errors(distances: np.ndarray, pose: Pose) -> np.ndarray:
    """Return the expected position errors at these horizontal `distances` from the camera."""
    return np.sqrt(
        GPS_ERROR**2
        + pose.position_step**2 / 6  # the variance of rounding, along two axes
        + (distances * math.radians(YAW_ERROR)) ** 2
        + (distances / pose.height * HEIGHT_ERROR) ** 2
        + ((pose.height + distances**2 / pose.height) * math.radians(PITCH_ERROR)) ** 2
    )


def project_to_ground(
    boxes: np.ndarray,
    pose: Pose,
    nadir: complex = 0,
    undistort: Callable[[np.ndarray], np.ndarray] | None = None,
) -> tuple[GroundBoxes, np.ndarray]:
    """Intersect the rays through `boxes` with the ground.

    Args:
        boxes: (N, 5) in the pixels of the camera's image.
        pose: The camera.
        nadir: The ground point below the camera.
        undistort: Removes the lens distortion from pixels (..., 2).

    Returns:
        The boxes that are at least `MIN_DEPRESSION` below the horizon, and their indices.
    """
    x, y, width, height, angle = boxes.astype(float).T
    direction = np.exp(1j * angle)
    along, across = width / 2 * direction, 0.5j * height * direction
    centres = x + 1j * y
    # The centre and the midpoints of the four sides, as (5, N, 2).
    pixels = np.array(
        [centres, centres + along, centres - along, centres + across, centres - across]
    )
    points = pixels.view(float).reshape(5, -1, 2)
    matrix = compute_ray_matrix(pose)
    rays = (undistort(points) if undistort else points) @ matrix[:, :2].T + matrix[:, 2]
    horizontal, down = rays[..., 0] + 1j * rays[..., 1], rays[..., 2]
    min_down = abs(horizontal[0]) * math.tan(math.radians(MIN_DEPRESSION))
    indices = np.flatnonzero((down[0] >= min_down) & (down.min(0) > min_down / 2))
    ground = horizontal[:, indices] * (pose.height / down[:, indices])
    first, second = ground[1] - ground[2], ground[3] - ground[4]
    is_first_longer = abs(first) >= abs(second)
    half_width, half_height = np.divide(pose.image_size, 2)
    edge_distances = np.minimum(
        half_width - abs(x - half_width) - abs(along.real) - abs(across.real),
        half_height - abs(y - half_height) - abs(along.imag) - abs(across.imag),
    )
    ground_boxes = GroundBoxes(
        centres=nadir + ground[0],
        axes=np.where(is_first_longer, first, second),
        widths=abs(np.where(is_first_longer, second, first)),
        errors=estimate_errors(abs(ground[0]), pose),
        is_truncated=edge_distances[indices] < _EDGE_MARGIN,
    )
    return ground_boxes, indices
