"""Sparse overlaps of detections and labels, in memory that is linear in an image's boxes."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from act.ops import aligned_iou, find_overlap_candidates

_MAX_COMPARISON_COUNT = 2**20  # of a detection with a label, in one chunk


class Overlaps(NamedTuple):
    """K pairs of a detection and a label, as three arrays (K,)."""

    detection_indices: np.ndarray
    label_indices: np.ndarray
    ious: np.ndarray

    def select(self, mask: np.ndarray) -> "Overlaps":
        """Return the pairs where `mask` (K,) is true."""
        return Overlaps._make(values[mask] for values in self)


def find_overlaps(
    detection_boxes: Tensor,
    detection_images: Tensor,
    label_boxes: Tensor,
    label_images: Tensor,
    iou_threshold: float,
) -> Overlaps:
    """Find the detections and labels of one image whose IoU is at least `iou_threshold`.

    Args:
        detection_boxes: (N, 5), on the CPU.
        detection_images: Their image indices (N).
        label_boxes: (M, 5).
        label_images: Their image indices (M).
        iou_threshold: The minimum IoU.
    """
    # One wide label makes every label of its image a candidate for every detection.
    max_label_count = max(label_images.bincount().tolist(), default=1)
    chunk_size = max(_MAX_COMPARISON_COUNT // max_label_count, 1)
    chunks = []
    for indices in torch.arange(len(detection_boxes)).split(chunk_size):
        boxes = detection_boxes[indices]
        rows, columns = find_overlap_candidates(
            boxes, detection_images[indices], label_boxes, label_images, iou_threshold
        )
        ious = aligned_iou(boxes[rows], label_boxes[columns])
        chunks.append([values[ious >= iou_threshold] for values in (indices[rows], columns, ious)])
    return Overlaps._make(torch.cat(values).numpy() for values in zip(*chunks, strict=True))


def match_greedily(overlaps: Overlaps) -> Overlaps:
    """Select a one-to-one matching by descending IoU: `match_one_to_one` without a matrix."""
    detection_indices, label_indices, ious = overlaps
    is_matched = np.zeros(len(ious), bool)
    matched_detections, matched_labels = set(), set()
    for index in np.lexsort((label_indices, detection_indices, -ious)):
        detection_index, label_index = detection_indices[index], label_indices[index]
        if detection_index not in matched_detections and label_index not in matched_labels:
            is_matched[index] = True
            matched_detections.add(detection_index)
            matched_labels.add(label_index)
    return overlaps.select(is_matched)
