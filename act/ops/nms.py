"""Non-maximum suppression of rotated and of axis-aligned boxes."""

import torch
from torch import Tensor

from act.ops.iou import pairwise_iou
from act.ops.static_shapes import DynamicSize, find_fixed_point

_BLOCK_SIZE = 256
_CHUNK_SIZE = 64


def compute_nms_mask(
    boxes: Tensor, is_valid: Tensor, threshold: float, groups: Tensor | None = None
) -> Tensor:
    """Return the mask (..., N) of the boxes that greedy NMS keeps. Memory is quadratic in N.

    Args:
        boxes: (..., N, 5), in descending order of score.
        is_valid: (..., N), false for padding.
        threshold, groups: See `rotated_nms`.
    """
    may_suppress = (is_valid[..., :, None] & is_valid[..., None, :]).triu(1)
    if groups is not None:
        may_suppress &= groups[..., :, None] == groups[..., None, :]
    suppresses = pairwise_iou(boxes, boxes, where=may_suppress) > threshold

    def suppress_by_kept(is_kept: Tensor) -> Tensor:
        return is_valid & ~(suppresses & is_kept[..., None]).any(-2)

    # Iteration k resolves at least the first k boxes, so the fixed point is the greedy result.
    return find_fixed_point(suppress_by_kept, is_valid, DynamicSize.NMS_ITERATIONS)


def rotated_nms(
    boxes: Tensor, scores: Tensor, threshold: float, groups: Tensor | None = None
) -> Tensor:
    """Return the indices of the boxes that greedy NMS keeps, in descending order of score.

    Boxes are resolved in blocks, so memory is linear in N, and a suppressed box is not compared
    again.

    Args:
        boxes: (N, 5).
        scores: (N).
        threshold: The IoU above which a kept box suppresses one with a lower score.
        groups: (N), such as class indices. A box suppresses only those of its group.
    """

    def compute_suppression_mask(higher: Tensor, lower: Tensor) -> Tensor:
        same_group = None if groups is None else groups[higher, None] == groups[lower]
        return pairwise_iou(boxes[higher], boxes[lower], where=same_group) > threshold

    pending = scores.argsort(descending=True, stable=True)
    kept = [pending[:0]]
    while len(pending):
        block, pending = pending[:_BLOCK_SIZE], pending[_BLOCK_SIZE:]
        is_valid = torch.ones_like(block, dtype=torch.bool)
        block_groups = None if groups is None else groups[block]
        kept.append(block[compute_nms_mask(boxes[block], is_valid, threshold, block_groups)])
        if len(pending):
            pending = pending[~compute_suppression_mask(kept[-1], pending).any(0)]
    return torch.cat(kept)


def _find_suppressed_boxes(kept: Tensor, boxes: Tensor, threshold: float) -> Tensor:
    """Return the mask (N) of `boxes` (N, 4) whose IoU with a box of `kept` exceeds `threshold`.

    With both sorted by left edge, each chunk of `kept` is compared with a short range of `boxes`.
    """
    order = boxes[:, 0].argsort()
    left, top, right, bottom = boxes[order].T.contiguous()
    # IoU > threshold is equivalent to intersection > area_factor · (sum of the two areas).
    area_factor = threshold / (1 + threshold)
    scaled_areas = (right - left) * (bottom - top) * area_factor
    # The IoU of two boxes is at most that of their x ranges, so their left edges must be close.
    max_shift = 1.01 * (1 - threshold) / max(threshold, 1e-6)  # in widths of the kept box
    is_suppressed = torch.zeros_like(order, dtype=torch.bool)
    for chunk in kept[kept[:, 0].argsort()].split(_CHUNK_SIZE):
        x1, y1, x2, y2 = chunk.T[..., None]
        shift = max_shift * (x2 - x1)
        limits = torch.stack([(x1 - shift).min(), (x1 + shift).minimum(x2).max()])
        span = slice(*torch.searchsorted(left, limits).tolist())
        width = x2.minimum(right[span]).sub_(x1.maximum(left[span])).clamp_(min=0)
        intersection = y2.minimum(bottom[span]).sub_(y1.maximum(top[span])).mul_(width)
        excess = intersection.sub_((x2 - x1) * (y2 - y1) * area_factor).amax(0)
        is_suppressed[order[span]] |= excess > scaled_areas[span]
    return is_suppressed


def axis_aligned_nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    """Return what `torchvision.ops.nms` does for `boxes` (N, 4), each (left, top, right, bottom).

    On a CPU, torchvision compares all pairs, so it gets only one block of boxes at a time.
    """
    from torchvision.ops import nms  # the import takes a second

    if not boxes.is_cpu:
        return nms(boxes, scores, threshold)
    pending = scores.argsort(descending=True, stable=True)
    kept = [pending[:0]]
    while len(pending):
        block, pending = pending[: 2 * _BLOCK_SIZE], pending[2 * _BLOCK_SIZE :]
        kept.append(block[nms(boxes[block], scores[block], threshold)])
        if len(pending):
            pending = pending[~_find_suppressed_boxes(boxes[kept[-1]], boxes[pending], threshold)]
    return torch.cat(kept)
