"""The post-processing stage of prediction."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from act.inference.frames import FrameResult
from act.structures.detections import apply_class_agnostic_nms

# A post-processor is called once for each sequence (one video, or all stills), with its results in
# order. It can therefore keep state across frames in local variables, as a tracker would.
type PostProcessor = Callable[[Iterable[FrameResult]], Iterator[FrameResult]]


def remove_padding_detections(results: Iterable[FrameResult]) -> Iterator[FrameResult]:
    """Drop the detections whose centres lie at least half the box's height outside the image."""
    for result in results:
        boxes = result.detections.boxes
        half_size = np.divide(result.reference_frame.size, 2)
        distance_outside = (abs(boxes[:, :2] - half_size) - half_size).max(1)
        is_inside = distance_outside < boxes[:, 3] / 2
        yield replace(result, detections=result.detections.select(is_inside))


def keep_top_class(results: Iterable[FrameResult]) -> Iterator[FrameResult]:
    """Keep only the highest-scoring class of each object."""
    for result in results:
        yield replace(result, detections=apply_class_agnostic_nms(result.detections))
