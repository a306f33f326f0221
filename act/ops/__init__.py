"""Rotated operators: tensors in, tensors out, on any device, without any MM library.

A box is `(cx, cy, w, h, angle)` in pixels and radians. y points down, so a positive angle rotates
the `w` axis clockwise on screen. The pixel in row i and column j has its centre at
(j + 0.5, i + 0.5).

    +-----------> x
    |    c-------- angle 0
    |     `.  )    angle > 0
    v y     `. w
"""

from act.ops.attention import attention
from act.ops.boxes import (
    align_box_angles,
    compute_box_corners,
    make_cell_grid,
    rotate_vectors,
    sort_polygon_vertices,
    to_box_frame,
)
from act.ops.convolutions import (
    align_conv,
    compute_filter_indices,
    deform_conv,
    pool_rotations,
    rotate_filters,
)
from act.ops.iou import aligned_iou, find_overlap_candidates, pairwise_iou
from act.ops.matching import match_one_to_one
from act.ops.nms import axis_aligned_nms, compute_nms_mask, rotated_nms
from act.ops.roi_align import adaptive_roi_align, align_features, rotated_roi_align

__all__ = [
    "adaptive_roi_align",
    "align_box_angles",
    "align_conv",
    "align_features",
    "aligned_iou",
    "attention",
    "axis_aligned_nms",
    "compute_box_corners",
    "compute_filter_indices",
    "compute_nms_mask",
    "deform_conv",
    "find_overlap_candidates",
    "make_cell_grid",
    "match_one_to_one",
    "pairwise_iou",
    "pool_rotations",
    "rotate_filters",
    "rotate_vectors",
    "rotated_nms",
    "rotated_roi_align",
    "sort_polygon_vertices",
    "to_box_frame",
]
