"""The lines and zones of the command line. This module imports nothing slow."""

import math
import re
from typing import Literal, NamedTuple

from act.errors import InputError

type RegionKind = Literal["line", "zone"]

_SYNTAX = dict(line="X1,Y1,X2,Y2", zone="X1,Y1,X2,Y2 for a rectangle, or three or more points X,Y")


class Region(NamedTuple):
    """A line or a polygon on the ground, as the video frame at `timestamp` shows it.

    Attributes:
        kind: "line" or "zone".
        name: Its name in the output.
        points: The (x, y) of the line's ends or of the polygon's vertices, in pixels.
        timestamp: In seconds.
    """

    kind: RegionKind
    name: str
    points: tuple[tuple[float, float], ...]
    timestamp: float = 0.0


def _has_area(points: list[tuple[float, float]]) -> bool:
    vectors = [complex(*point) - complex(*points[0]) for point in points]
    return any((a * b.conjugate()).imag for a in vectors for b in vectors)


def parse_region(kind: RegionKind, text: str, default_name: str) -> Region:
    """Parse [NAME=]X1,Y1,X2,Y2,...[@SECONDS]. Spaces and semicolons also separate the numbers."""
    name, _, geometry = text.rpartition("=")
    coordinates, has_time, time = geometry.partition("@")
    try:
        values = [float(value) for value in re.findall(r"[^\s,;()\[\]]+", coordinates)]
        timestamp = float(time) if has_time else 0.0
    except ValueError:
        values, timestamp = [], 0.0
    has_valid_count = len(values) == 4 or (kind == "zone" and len(values) in range(6, 2001, 2))
    if not (has_valid_count and all(map(math.isfinite, values)) and 0 <= timestamp < math.inf):
        raise InputError(
            f"--{kind} must be {_SYNTAX[kind]} in pixels, with an optional NAME= before and "
            f"@SECONDS after, got '{text}'"
        )
    if all(0 <= value <= 1 for value in values):
        raise InputError(f"--{kind} '{text}' is within one pixel: give pixels, not fractions")
    points = list(zip(values[::2], values[1::2], strict=True))
    if kind == "zone" and len(points) == 2:
        left, top, right, bottom = values
        points = [(left, top), (right, top), (right, bottom), (left, bottom)]
    points = [
        point for point, other in zip(points, points[1:] + points, strict=False) if point != other
    ]
    if not (points and (kind == "line" or _has_area(points))):
        extent = "length" if kind == "line" else "area"
        raise InputError(f"--{kind} '{text}' has no {extent}: check its points")
    return Region(kind, name.strip() or default_name, tuple(points), timestamp)
