"""Geometry of single boxes, in the convention that `act.ops` defines."""

import math

import torch
from torch import Tensor


def rotate_vectors(x: Tensor, y: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    """Rotate vectors by `angle` radians, clockwise on screen. All arguments broadcast."""
    cos, sin = angle.cos(), angle.sin()
    return x * cos - y * sin, x * sin + y * cos


def to_box_frame(points: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Convert points (..., 2) to the local frames of boxes (..., 5). The arguments broadcast.

    Returns:
        The signed distances (...) in pixels from the box's centre, along `w` and along `h`.
    """
    return rotate_vectors(
        points[..., 0] - boxes[..., 0], points[..., 1] - boxes[..., 1], -boxes[..., 4]
    )


def compute_box_points(boxes: Tensor, along_w: Tensor, along_h: Tensor) -> tuple[Tensor, Tensor]:
    """Return the image coordinates x and y (..., K) of K points in each box (..., 5).

    `along_w` and `along_h` (K) are the points' offsets from the centre, as fractions of `w` and
    `h`. The box's edges are at ±0.5.
    """
    cx, cy, w, h, angle = boxes[..., None].unbind(-2)
    x, y = rotate_vectors(along_w * w, along_h * h, angle)
    return cx + x, cy + y


def make_box_grid(boxes: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Divide each box (..., 5) into `size`×`size` cells.

    Returns:
        The image coordinates x and y (..., size²) of the cells' centres, in row-major order.
    """
    steps = (torch.arange(size, device=boxes.device, dtype=boxes.dtype) + 0.5) / size - 0.5
    return compute_box_points(boxes, steps.repeat(size), steps.repeat_interleave(size))


def make_cell_grid(row_count: int, column_count: int, device: torch.device) -> Tensor:
    """Return the (column, row) index of each cell: (row_count, column_count, 2) float32."""
    x = torch.arange(column_count, device=device, dtype=torch.float32)
    y = torch.arange(row_count, device=device, dtype=torch.float32)
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), -1)


def compute_box_corners(boxes: Tensor) -> Tensor:
    """Return the corners (..., 4, 2) of boxes (..., 5), clockwise on screen."""
    # This is (−½, −½, ½, ½). A constant would be copied from the host, which waits for the device.
    along_h = torch.arange(4, device=boxes.device, dtype=boxes.dtype) // 2 - 0.5
    return torch.stack(compute_box_points(boxes, along_h.roll(-1), along_h), -1)


def sort_polygon_vertices(vertices: Tensor, is_valid: Tensor) -> Tensor:
    """Return the indices (..., K + 1) of a convex polygon's closed outline.

    Args:
        vertices: (..., K, 2) in any order, relative to a point inside. They may repeat.
        is_valid: (..., K). The indices of the valid vertices are padded with the first of them.
    """
    angles = vertices[..., 1].atan2(vertices[..., 0]).where(is_valid, math.inf)
    order = angles.argsort(-1)
    first = order[..., :1]
    return torch.cat([order.where(is_valid.gather(-1, order), first), first], -1)


def align_box_angles(boxes: Tensor, angle: Tensor) -> Tensor:
    """Reparameterise boxes (..., 5) so that each angle is within 45° of `angle` (...).

    The rectangles do not change: each 90° that is added to an angle swaps `w` and `h`.
    """
    right_angle_count = torch.round((boxes[..., 4:] - angle[..., None]) / (math.pi / 2))
    sizes = torch.where(right_angle_count % 2 == 1, boxes[..., 2:4].flip(-1), boxes[..., 2:4])
    return torch.cat(
        [boxes[..., :2], sizes, boxes[..., 4:] - right_angle_count * (math.pi / 2)], -1
    )
