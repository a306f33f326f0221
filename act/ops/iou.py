"""Exact, differentiable overlap of rotated boxes."""

from typing import NamedTuple

import torch
from torch import Tensor

from act.ops.boxes import compute_box_corners, to_box_frame
from act.ops.static_shapes import DynamicSize, select_true_entries

_EPSILON = 1e-12
_CHUNK_SIZE = 2**15  # the number of boxes whose intermediate values fit a CPU's cache


def _compute_intersection(a: Tensor, b: Tensor) -> Tensor:
    """Return the intersection area (...) of corresponding boxes (..., 5).

    In b's frame, clamping a's outline into b leaves a closed curve around exactly the intersection,
    whose area Green's theorem gives edge by edge. Nothing is sorted and no crossing is classified,
    so very thin boxes and coincident edges are not special cases.
    """
    centre = to_box_frame(a[..., :2], b)
    local_a = torch.stack([*centre, a[..., 2], a[..., 3], a[..., 4] - b[..., 4]], -1)
    x, y = compute_box_corners(local_a).unbind(-1)
    half_w, half_h = b[..., 2:3] / 2, b[..., 3:4] / 2

    # Clip each edge to b's width.
    dx, dy = x.roll(-1, -1) - x, y.roll(-1, -1) - y
    dx = torch.where(dx.abs() < _EPSILON, _EPSILON, dx)
    x_start = x.clamp(-half_w, half_w)
    x_end = x_start.roll(-1, -1)
    y_start = y + dy * ((x_start - x) / dx).clamp(0, 1)
    y_end = y + dy * ((x_end - x) / dx).clamp(0, 1)

    # Average y, clamped to b's height, along the clipped edge.
    y_min, y_max = torch.minimum(y_start, y_end), torch.maximum(y_start, y_end)
    y_range = (y_max - y_min).clamp(min=_EPSILON)
    fraction_over = ((y_max - half_h) / y_range).clamp(0, 1)
    fraction_under = ((-half_h - y_min) / y_range).clamp(0, 1)
    mean_inside = (y_min.clamp(-half_h, half_h) + y_max.clamp(-half_h, half_h)) / 2
    clamped_term = (fraction_over - fraction_under) * half_h
    mean_y = clamped_term + (1 - fraction_over - fraction_under) * mean_inside
    return ((x_start - x_end) * mean_y).sum(-1).clamp(min=0)


def aligned_iou(a: Tensor, b: Tensor, over_first: bool = False) -> Tensor:
    """Return the IoU (...) of corresponding boxes (..., 5). The arguments broadcast.

    With `over_first`, the intersection is divided by the area of `a` instead of the union (IoF).
    """
    a, b = torch.broadcast_tensors(a, b)
    if a.is_cpu and a.dim() == 2 and len(a) > _CHUNK_SIZE:
        chunks = zip(a.split(_CHUNK_SIZE), b.split(_CHUNK_SIZE), strict=True)
        return torch.cat([aligned_iou(*chunk, over_first) for chunk in chunks])
    area_a, area_b = a[..., 2] * a[..., 3], b[..., 2] * b[..., 3]
    intersection = torch.minimum(_compute_intersection(a, b), torch.minimum(area_a, area_b))
    denominator = area_a if over_first else area_a + area_b - intersection
    return intersection / denominator.clamp(min=_EPSILON**2)


class _Bounds(NamedTuple):
    """Axis-aligned bounding rectangles, in pixels."""

    left: Tensor
    top: Tensor
    right: Tensor
    bottom: Tensor


def _compute_bounds(boxes: Tensor) -> _Bounds:
    x, y, w, h, angle = boxes.unbind(-1)
    half_cos, half_sin = angle.cos().abs() / 2, angle.sin().abs() / 2
    half_width = w * half_cos + h * half_sin
    half_height = w * half_sin + h * half_cos
    return _Bounds(x - half_width, y - half_height, x + half_width, y + half_height)


def _compute_sort_keys(groups: Tensor, x: Tensor) -> Tensor:
    """Return float64 keys that sort by group, and within a group by x."""
    return groups.double() * 2**23 + x.nan_to_num().clamp(-(2**21), 2**21)


def find_overlap_candidates(
    a: Tensor, groups_a: Tensor, b: Tensor, groups_b: Tensor, min_iou: float
) -> tuple[Tensor, Tensor]:
    """Find a superset of the pairs of boxes in one group whose IoU is at least `min_iou`.

    Each box is compared only with those in its vertical strip, so no (N, M) matrix is built.

    Args:
        a: Boxes (N, 5).
        groups_a: Their non-negative group indices (N), such as the index of each box's image.
        b: Boxes (M, 5).
        groups_b: Their group indices (M).
        min_iou: The IoU below which a pair may be omitted.

    Returns:
        The indices (K) into `a`, and the corresponding indices (K) into `b`.
    """
    if not (len(a) and len(b)):
        return groups_a[:0], groups_b[:0]
    bounds_a, bounds_b = _compute_bounds(a), _compute_bounds(b)
    max_widths = b.new_zeros(int(max(groups_a.max(), groups_b.max())) + 1)
    max_widths.scatter_reduce_(0, groups_b, bounds_b.right - bounds_b.left, "amax")

    # With `b` sorted by left edge, the candidates for a box of `a` are one contiguous range.
    keys, order = _compute_sort_keys(groups_b, bounds_b.left).sort()
    min_keys = _compute_sort_keys(groups_a, bounds_a.left - max_widths[groups_a])
    max_keys = _compute_sort_keys(groups_a, bounds_a.right)
    starts = torch.searchsorted(keys, min_keys)
    counts = (torch.searchsorted(keys, max_keys, right=True) - starts).clamp(min=0)
    i = torch.repeat_interleave(counts)
    j = order[torch.arange(len(i), device=i.device) + (starts - counts.cumsum(0) + counts)[i]]
    overlaps_in_y = (bounds_a.top[i] <= bounds_b.bottom[j]) & (
        bounds_b.top[j] <= bounds_a.bottom[i]
    )
    i, j = i[overlaps_in_y], j[overlaps_in_y]

    # The intersection of the bounding rectangles is an upper bound of that of the boxes.
    left = torch.maximum(bounds_a.left[i], bounds_b.left[j])
    top = torch.maximum(bounds_a.top[i], bounds_b.top[j])
    width = torch.minimum(bounds_a.right[i], bounds_b.right[j]) - left
    height = torch.minimum(bounds_a.bottom[i], bounds_b.bottom[j]) - top
    area_a, area_b = (a[:, 2] * a[:, 3])[i], (b[:, 2] * b[:, 3])[j]
    max_intersection = torch.minimum(width.clamp(min=0) * height, torch.minimum(area_a, area_b))
    is_candidate = max_intersection >= 0.99 * min_iou * (area_a + area_b - max_intersection)
    return i[is_candidate], j[is_candidate]


def _compute_bounds_overlap(a: Tensor, b: Tensor) -> Tensor:
    """Return whether the bounds of boxes (..., N, 5) and (..., M, 5) intersect: (..., N, M)."""
    rows, columns = _compute_bounds(a[..., :, None, :]), _compute_bounds(b[..., None, :, :])
    return (
        (rows.left <= columns.right)
        & (columns.left <= rows.right)
        & (rows.top <= columns.bottom)
        & (columns.top <= rows.bottom)
    )


def pairwise_iou(
    a: Tensor, b: Tensor, over_first: bool = False, where: Tensor | None = None
) -> Tensor:
    """Return the IoU (..., N, M) of every box of `a` (..., N, 5) with every box of `b` (..., M, 5).

    Args:
        over_first: Whether to divide by the area of `a` instead of the union (IoF).
        where: A mask that broadcasts to (..., N, M). Pairs where it is false get 0 without being
            computed, as do those whose bounding rectangles are disjoint.
    """
    may_overlap = _compute_bounds_overlap(a, b)
    pairs = select_true_entries(
        may_overlap if where is None else may_overlap & where, DynamicSize.OVERLAPS
    )
    row_count, column_count = may_overlap.shape[-2:]
    a_indices = pairs.flat_indices // column_count
    b_indices = a_indices // row_count * column_count + pairs.flat_indices % column_count
    a, b = a.flatten(0, -2).index_select(0, a_indices), b.flatten(0, -2).index_select(0, b_indices)
    return pairs.scatter(aligned_iou(a, b, over_first))
