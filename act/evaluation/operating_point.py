"""Precision and recall of the detections that `act predict` writes: one class for each object."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from act.evaluation.average_precision import Matches, compute_precision_recall, match_detections
from act.structures import Labels
from act.structures.batch import Detections, apply_class_agnostic_nms

_CHUNK_SIZE = 256  # images that are matched together, which bounds the memory


def select_written_detections(detections: Detections, score_threshold: float) -> Detections:
    """Return the detections that pass `score_threshold` and class-agnostic NMS."""
    arrays = detections.to_arrays()  # for few boxes, torch's overhead would exceed the work
    return apply_class_agnostic_nms(arrays.select(arrays.scores >= score_threshold)).to_tensors()


def match_written_detections(
    images: Iterable[tuple[Detections, Labels]], iou_threshold: float, score_threshold: float
) -> list[Matches]:
    """Match each image's `select_written_detections` to its labels, in chunks."""
    selected = (
        (select_written_detections(detections, score_threshold), labels)
        for detections, labels in images
    )
    return [
        match_detections(chunk, iou_threshold) for chunk in itertools.batched(selected, _CHUNK_SIZE)
    ]


def summarise_operating_point(
    chunks: Sequence[Matches], classes: Sequence[str], score_threshold: float
) -> dict[str, Any]:
    """Return the entry "predict" of metrics.json for the result of `match_written_detections`."""
    matches = Matches.concatenate(chunks)
    class_metrics = {}
    for class_index, name in enumerate(classes):
        precision, recall = compute_precision_recall(matches, class_index, 0)
        class_metrics[name] = dict(precision=precision, recall=recall)
    return dict(threshold=score_threshold, classes=class_metrics)
