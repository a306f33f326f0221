"""The layout of a site's plan, in the coordinates of its SVG element. North is up."""

import cmath
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from act.mapping.sites import Site, Vehicle

PLAN_WIDTH = 1000
_HEIGHT_RANGE = 380, 900
_MARGIN = 56
_MIN_EXTENT = 40  # in metres
_MIN_MARK_LENGTH = 7  # a shorter vehicle is enlarged to this


class Mark(NamedTuple):
    """A vehicle on the plan. `outline` and `trail` are values of the attribute `points`."""

    vehicle: Vehicle
    position: tuple[float, float]
    outline: str
    trail: str


class FlightPath(NamedTuple):
    """The camera's positions in one video, or in the stills, as (x, y)."""

    points: list[tuple[float, float]]
    is_stills: bool


class Plan(NamedTuple):
    """What the template draws for one site.

    Attributes:
        height: The height of the view box, whose width is `PLAN_WIDTH`.
        centre: The latitude and the longitude of the middle.
        grid_metres: The distance between grid lines, and the length of the scale bar.
        grid_length: The same in the view box.
        vehicle_count: The vehicles of the site, of which `marks` may be a subsample.
    """

    height: int
    centre: tuple[float, float]
    grid_metres: int
    grid_length: float
    flight_paths: list[FlightPath]
    marks: list[Mark]
    vehicle_count: int


def _round_grid_spacing(metres: float) -> int:
    """Round `metres`, which is at least 1, down to 1, 2 or 5 times a power of ten."""
    power = 10 ** int(math.log10(metres))
    return max(factor * power for factor in (1, 2, 5) if factor * power <= metres)


def build_plan(site: Site) -> Plan:
    """Fit the flight paths and the vehicles of `site` into a view box."""
    vehicles = site.vehicles.items
    centres = [vehicle.centre for vehicle in vehicles]
    points = np.array(
        centres
        + [point for vehicle in vehicles for point in vehicle.trail]
        + [point for path in site.flight_paths.values() for point in path.items]
    )
    extent_x, extent_y = (max(np.ptp(part), _MIN_EXTENT) for part in (points.real, points.imag))
    middle = complex(*((part.min() + part.max()) / 2 for part in (points.real, points.imag)))
    inner_width, max_inner_height = PLAN_WIDTH - 2 * _MARGIN, _HEIGHT_RANGE[1] - 2 * _MARGIN
    scale = float(min(inner_width / extent_x, max_inner_height / extent_y))
    height = max(round(scale * extent_y) + 2 * _MARGIN, _HEIGHT_RANGE[0])

    def to_view(points: Iterable[complex]) -> list[tuple[float, float]]:
        offsets = (scale * (point - middle) for point in points)
        return [(PLAN_WIDTH / 2 + offset.real, height / 2 - offset.imag) for offset in offsets]

    def format_points(points: Iterable[complex]) -> str:
        return " ".join(f"{x:.1f},{y:.1f}" for x, y in to_view(points))

    def build_mark(vehicle: Vehicle, position: tuple[float, float]) -> Mark:
        length = max(abs(vehicle.axis), _MIN_MARK_LENGTH / scale)
        along = cmath.rect(length / 2, cmath.phase(vehicle.axis))
        across = along * 1j * max(vehicle.width, 0.4 * _MIN_MARK_LENGTH / scale) / length
        corners = along + across, across - along, -along - across, along - across
        outline = format_points(vehicle.centre + corner for corner in corners)
        return Mark(vehicle, position, outline, format_points(vehicle.trail))

    centre, *positions = site.to_geodetic(np.array([middle, *centres]))
    grid_metres = _round_grid_spacing(PLAN_WIDTH / scale / 7)
    return Plan(
        height=height,
        centre=centre,
        grid_metres=grid_metres,
        grid_length=grid_metres * scale,
        flight_paths=[
            FlightPath(to_view(path.items), not name) for name, path in site.flight_paths.items()
        ],
        marks=list(map(build_mark, vehicles, positions)),
        vehicle_count=site.vehicles.total_count,
    )
