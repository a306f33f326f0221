"""Collision tests for placing one box among others. Plain floats beat arrays at these sizes."""

import math
from collections.abc import Iterable, Sequence

type Box = Sequence[float]  # (cx, cy, w, h, angle)


def _has_separating_edge(box: Box, other: Box, margin: float) -> bool:
    """Return whether `other` lies more than `margin` beyond an edge of `box`."""
    (x, y, w, h, angle), (other_x, other_y, other_w, other_h, other_angle) = box, other
    dx, dy, axis_x, axis_y = other_x - x, other_y - y, math.cos(angle), math.sin(angle)
    cos, sin = abs(math.cos(angle - other_angle)), abs(math.sin(angle - other_angle))
    return (
        abs(dx * axis_x + dy * axis_y) > (w + other_w * cos + other_h * sin) / 2 + margin
        or abs(dy * axis_x - dx * axis_y) > (h + other_w * sin + other_h * cos) / 2 + margin
    )


def has_collision(box: Box, others: Iterable[Box], margin: float = 0) -> bool:
    """Return whether no edge separates `box` from one of `others` by more than `margin` pixels."""
    x, y, w, h, _ = box
    reach = w + h + 2 * margin
    return any(
        math.hypot(other[0] - x, other[1] - y) <= reach + other[2] + other[3]
        and not _has_separating_edge(box, other, margin)
        and not _has_separating_edge(other, box, margin)
        for other in others
    )
