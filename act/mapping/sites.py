"""The areas that were flown over, each with a plane in metres, and the vehicles on them."""

import cmath
import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

_EARTH_RADIUS = 6_371_000  # in metres
_MAX_SITE_GAP = 2_000  # in metres. A camera that is further from every site starts a new one.
_MAX_PATH_POINT_COUNT = 2_000
_MAX_VEHICLE_COUNT = 10_000


class Vehicle(NamedTuple):
    """One vehicle on the map: a track, or the detections that overlapping stills have of it.

    Attributes:
        source: The video, or the still that shows it best.
        class_index: The class with the highest sum of scores.
        score: The mean score of its detections.
        detection_count: The number of frames or stills in which it was detected.
        centre: Its ground point on the site.
        axis: The vector along its long side. For a moving track, it points forwards.
        width: The length of its short side, in metres.
        error: The expected distance of `centre` from the true position, in metres.
        track_id: None for stills, as are `time` and `speed`.
        time: The time in the video at which it was at `centre`, in seconds.
        speed: Its mean speed in metres per second. None if it cannot be measured.
        trail: Some points of its path, if it moves.
    """

    source: str
    class_index: int
    score: float
    detection_count: int
    centre: complex
    axis: complex
    width: float
    error: float
    track_id: int | None = None
    time: float | None = None
    speed: float | None = None
    trail: tuple[complex, ...] = ()

    @property
    def heading(self) -> float:
        """The degrees clockwise from north, to one decimal: below 180 unless it moves."""
        degrees = round(90 - math.degrees(cmath.phase(self.axis)), 1)
        return round(degrees % (360 if self.trail else 180), 1)


class Subsample[T]:
    """Every 2ᵏ-th item of a sequence, with the smallest k that leaves at most `capacity` items."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.items: list[T] = []
        self.total_count = 0
        self._stride = 1

    def append(self, item: T) -> None:
        """Count `item`, and keep it if its index is a multiple of the stride."""
        if self.total_count % self._stride == 0:
            self.items.append(item)
            if len(self.items) > self.capacity:
                del self.items[1::2]
                self._stride *= 2
        self.total_count += 1


class Site:
    """The plane that touches the WGS 84 ellipsoid at the latitude and longitude `origin`.

    Attributes:
        flight_paths: The ground points below the camera, for each video and for the stills ("").
        vehicles: The vehicles that the report draws.
    """

    def __init__(self, origin: tuple[float, float]) -> None:
        self.origin = origin
        self.flight_paths: dict[str, Subsample[complex]] = defaultdict(
            lambda: Subsample(_MAX_PATH_POINT_COUNT)
        )
        self.vehicles = Subsample[Vehicle](_MAX_VEHICLE_COUNT)
        self._bounds = 0.0, 0.0, 0.0, 0.0  # west, south, east and north

    def extend_to(self, position: tuple[float, float]) -> complex | None:
        """Include a latitude and longitude, and return its ground point. None if it is too far."""
        from pymap3d import geodetic2enu

        x, y, up = map(float, geodetic2enu(*position, 0, *self.origin, 0))
        west, south, east, north = self._bounds
        if max(west - x, south - y, x - east, y - north, -up) > _MAX_SITE_GAP:
            return None
        self._bounds = min(west, x), min(south, y), max(east, x), max(north, y)
        return complex(x, y)

    def to_geodetic(self, points: np.ndarray) -> list[tuple[float, float]]:
        """Return the latitude and the longitude of each of the ground `points` (N)."""
        from pymap3d import enu2geodetic

        up = -(abs(points) ** 2) / (2 * _EARTH_RADIUS)
        coordinates = enu2geodetic(points.real, points.imag, up, *self.origin, 0)[:2]
        return list(zip(*np.reshape(coordinates, (2, -1)).tolist(), strict=True))


def locate_camera(sites: list[Site], position: tuple[float, float]) -> tuple[Site, complex]:
    """Return the site of a latitude and longitude, and its point there. Append any new site."""
    for site in reversed(sites):
        if (point := site.extend_to(position)) is not None:
            return site, point
    sites.append(Site(position))
    return sites[-1], 0j
