"""Error analysis: AP by IoU, object size and time of day, and the errors of each pair."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from act.datasets.index.near_duplicates import compute_view_descriptor
from act.evaluation.average_precision import (
    Matches,
    compute_average_precision,
    compute_mean_ap,
    concatenate_images,
    match_detections,
)
from act.evaluation.operating_point import select_written_detections
from act.evaluation.overlaps import find_overlaps, match_greedily
from act.priors.pixel import PixelPrior
from act.structures import IGNORED, Labels, Pair
from act.structures.batch import Detections

# Of the square root of a box's area, in pixels. COCO's ranges would put most vehicles in one.
SIZE_RANGES = {
    "under 16 px": (0, 16),
    "16 to 32 px": (16, 32),
    "32 to 64 px": (32, 64),
    "over 64 px": (64, math.inf),
}
_CHUNK_SIZE = 256  # pairs that are matched together, which bounds the memory


class EvaluatedPair(NamedTuple):
    """A pair's detections and reference labels.

    `is_night` is None without an RGB image. `view_descriptor` is that of the IR image.
    """

    stem: str
    detections: Detections
    labels: Labels
    is_night: bool | None
    view_descriptor: np.ndarray = np.zeros(0)


def _is_outside_range(
    image_boxes: Sequence[np.ndarray], size_range: tuple[float, float]
) -> np.ndarray:
    """Return a mask over the concatenation of (N, 5) box arrays."""
    sizes = np.sqrt(np.concatenate(image_boxes)[:, 2:4].prod(1))
    return (sizes < size_range[0]) | (sizes >= size_range[1])


def match_evaluated_pairs(
    pairs: Sequence[EvaluatedPair],
    iou_threshold: float,
    size_range: tuple[float, float] = (0, math.inf),
) -> Matches:
    """Match each pair's detections to its labels.

    As in COCO, objects and false positives outside `size_range`, in pixels, are ignored.
    """
    return Matches.concatenate(
        [
            match_detections(
                [(pair.detections, pair.labels) for pair in chunk],
                iou_threshold,
                _is_outside_range([pair.labels.boxes for pair in chunk], size_range),
                _is_outside_range([pair.detections.boxes.numpy() for pair in chunk], size_range),
            )
            for chunk in itertools.batched(pairs, _CHUNK_SIZE)
        ]
    )


class ObjectMatches(NamedTuple):
    """A one-to-one matching of one image's N detections and M labels, regardless of class.

    Attributes:
        detection_indices: The detection (K,) of each match.
        label_indices: Its label (K,).
        is_background: Whether each detection (N,) matches neither an object nor an ignored region.
        is_undetected: Whether each label (M,) is an object without a match.
    """

    detection_indices: np.ndarray
    label_indices: np.ndarray
    is_background: np.ndarray
    is_undetected: np.ndarray


def match_objects(detections: Detections, labels: Labels, iou_threshold: float) -> ObjectMatches:
    """Match one image's detections to its labels, by descending IoU."""
    return _match_images(*concatenate_images([(detections, labels)]), iou_threshold)


def _match_images(
    detections: Detections,
    detection_images: Tensor,
    labels: Labels,
    label_images: Tensor,
    iou_threshold: float,
) -> ObjectMatches:
    """Apply `match_objects` to each image of a result of `concatenate_images`."""
    label_boxes = torch.from_numpy(labels.boxes)
    overlaps = find_overlaps(
        detections.boxes, detection_images, label_boxes, label_images, iou_threshold
    )
    overlaps = overlaps.select(overlaps.ious > 0)
    is_ignored = labels.classes == IGNORED
    overlaps_ignored = is_ignored[overlaps.label_indices]
    detection_indices, label_indices, _ = match_greedily(overlaps.select(~overlaps_ignored))
    is_background = np.ones(len(detections.boxes), bool)
    is_background[overlaps.detection_indices[overlaps_ignored]] = False
    is_background[detection_indices] = False
    is_undetected = ~is_ignored
    is_undetected[label_indices] = False
    return ObjectMatches(detection_indices, label_indices, is_background, is_undetected)


def compute_confusion_matrix(
    images: Sequence[tuple[Detections, Labels]], class_count: int, iou_threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    """Count P images' matches, regardless of class, by true (row) and detected class (column).

    Returns:
        (class_count + 1, class_count + 1) integers, whose last row has the false positives on the
        background, and whose last column has the undetected objects; and each image's errors (P,).
    """
    detections, detection_images, labels, label_images = concatenate_images(images)
    detection_indices, label_indices, is_background, is_undetected = _match_images(
        detections, detection_images, labels, label_images, iou_threshold
    )
    detected_classes = detections.classes.numpy()
    counts = np.zeros((class_count + 1, class_count + 1), int)
    np.add.at(counts, (labels.classes[label_indices], detected_classes[detection_indices]), 1)
    np.add.at(counts, (labels.classes[is_undetected], class_count), 1)
    np.add.at(counts, (class_count, detected_classes[is_background]), 1)
    is_wrong = is_undetected.copy()
    is_wrong[label_indices] = labels.classes[label_indices] != detected_classes[detection_indices]
    error_images = np.append(
        label_images.numpy()[is_wrong], detection_images.numpy()[is_background]
    )
    return counts, np.bincount(error_images, minlength=len(images))


class ErrorAnalysis:
    """The detections and labels that pass through `record_results`, without their images.

    Args:
        classes: The class names.
        reference: The modality whose labels are the ground truth, "ir" or "rgb".
        has_rgb: Whether the pairs have an RGB image, which `PixelPrior` classifies as day or night.
    """

    def __init__(self, classes: Sequence[str], reference: str, has_rgb: bool) -> None:
        self.classes = classes
        self.reference = reference
        self.has_rgb = has_rgb
        self.pairs: list[EvaluatedPair] = []

    def record_results(
        self, results: Iterable[tuple[Pair, Detections]]
    ) -> Iterator[tuple[Pair, Detections]]:
        """Yield `results` unchanged, and append each to `pairs`."""
        for pair, detections in results:
            labels = pair.ir_labels if self.reference == "ir" else pair.rgb_labels
            is_night = PixelPrior().is_night(pair.rgb) if self.has_rgb else None
            descriptor = compute_view_descriptor(pair.ir)
            self.pairs.append(EvaluatedPair(pair.stem, detections, labels, is_night, descriptor))
            yield pair, detections

    def _summarise_matches(self, matches: Matches, eleven_points: bool) -> dict[str, Any]:
        return dict(
            mAP=compute_mean_ap(matches, eleven_points),
            objects=len(matches.objects),
            classes={
                name: compute_average_precision(matches, class_index, eleven_points)
                for class_index, name in enumerate(self.classes)
            },
        )

    def compute_breakdown(
        self, iou_threshold: float, eleven_points: bool
    ) -> dict[str, dict[str, Any]]:
        """Return the mAP, the object count and each class's AP, by condition.

        The conditions are area interpolation, IoU 0.75, each of `SIZE_RANGES`, day and night. One
        without objects is omitted.
        """
        matches = match_evaluated_pairs(self.pairs, iou_threshold)
        rows = {"by area": self._summarise_matches(matches, eleven_points=False)}
        matches = match_evaluated_pairs(self.pairs, 0.75)
        rows["IoU 0.75"] = self._summarise_matches(matches, eleven_points)
        for name, size_range in SIZE_RANGES.items():
            matches = match_evaluated_pairs(self.pairs, iou_threshold, size_range)
            rows[name] = self._summarise_matches(matches, eleven_points)
        for name, is_night in (("day", False), ("night", True)):
            if pairs := [pair for pair in self.pairs if pair.is_night is is_night]:
                matches = match_evaluated_pairs(pairs, iou_threshold)
                rows[name] = self._summarise_matches(matches, eleven_points)
        return {name: row for name, row in rows.items() if row["objects"]}

    def count_errors(
        self, iou_threshold: float, score_threshold: float, max_pairs: int
    ) -> tuple[np.ndarray, list[tuple[int, EvaluatedPair]]]:
        """Count the errors among the detections that pass `score_threshold` and class-agnostic NMS.

        Returns:
            The sum of the pairs' confusion matrices; and the error count and the pair, with only
            those detections, of the `max_pairs` pairs that have the most errors.
        """
        class_count = len(self.classes)
        total_counts = np.zeros((class_count + 1, class_count + 1), int)
        pairs_with_errors = []
        for chunk in itertools.batched(self.pairs, _CHUNK_SIZE):
            pairs = [
                pair._replace(
                    detections=select_written_detections(pair.detections, score_threshold)
                )
                for pair in chunk
            ]
            counts, error_counts = compute_confusion_matrix(
                [(pair.detections, pair.labels) for pair in pairs], class_count, iou_threshold
            )
            total_counts += counts
            entries = zip(error_counts.tolist(), pairs, strict=True)
            pairs_with_errors += [entry for entry in entries if entry[0]]
        pairs_with_errors.sort(key=lambda entry: -entry[0])
        return total_counts, pairs_with_errors[:max_pairs]
