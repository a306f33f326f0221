"""Rotated average precision, as MMRotate computes it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from act.evaluation.overlaps import find_overlaps
from act.structures import IGNORED, Labels
from act.structures.batch import Detections


class Matches(NamedTuple):
    """The N detections and M ground-truth objects that count, after matching.

    Attributes:
        scores: The detections' scores, (N,).
        classes: The detections' class indices, (N,).
        true_positives: Whether each detection is a true positive, (N,) bool.
        objects: The objects' class indices, (M,).
        detection_counts: The number of detections of each of P images, in their order, (P,).
        object_counts: The number of objects of each image, (P,).
    """

    scores: np.ndarray
    classes: np.ndarray
    true_positives: np.ndarray
    objects: np.ndarray
    detection_counts: np.ndarray = np.zeros(0, int)
    object_counts: np.ndarray = np.zeros(0, int)

    @classmethod
    def concatenate(cls, chunks: Sequence["Matches"]) -> "Matches":
        """Join the matches of disjoint sets of images."""
        return cls(*(np.concatenate(arrays) for arrays in zip(*chunks, strict=True)))

    def count_detections_by_image(self, class_index: int) -> np.ndarray:
        """Return each image's number of detections of one class, (P,)."""
        return _count_by_image(self.classes == class_index, self.detection_counts)

    def count_objects_by_image(self, class_index: int) -> np.ndarray:
        """Return each image's number of objects of one class, (P,)."""
        return _count_by_image(self.objects == class_index, self.object_counts)


def _count_by_image(mask: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Split `mask` into consecutive parts of `lengths`, and count the true values of each."""
    return np.diff(np.append(0, mask.cumsum())[np.append(0, np.cumsum(lengths))])


def _compute_image_indices(images: Sequence[Detections] | Sequence[Labels]) -> Tensor:
    """Return the image index of each box in the concatenation of `images`."""
    return torch.repeat_interleave(torch.tensor([len(image.classes) for image in images]))


def concatenate_images(
    images: Sequence[tuple[Detections, Labels]],
) -> tuple[Detections, Tensor, Labels, Tensor]:
    """Return the detections of all `images`, their image indices, and the same for the labels."""
    detections, labels = zip(*images, strict=True)
    return (
        Detections.concatenate(detections),
        _compute_image_indices(detections),
        Labels(
            np.concatenate([image.boxes for image in labels]),
            np.concatenate([image.classes for image in labels]),
        ),
        _compute_image_indices(labels),
    )


def _assign_targets(
    detections: Detections,
    detection_images: Tensor,
    targets: Labels,
    target_images: Tensor,
    iou_threshold: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Assign each detection to the target of its image and class that it overlaps most.

    Returns:
        The indices of the detections whose IoU reaches `iou_threshold`, and of their targets.
    """
    target_boxes = torch.from_numpy(targets.boxes)
    overlaps = find_overlaps(
        detections.boxes, detection_images, target_boxes, target_images, iou_threshold
    )
    detected_classes = detections.classes.numpy()[overlaps.detection_indices]
    target_classes = targets.classes[overlaps.label_indices]
    is_compatible = (detected_classes == target_classes) | (target_classes == IGNORED)
    detection_indices, target_indices, match_ious = overlaps.select(is_compatible)
    order = np.lexsort((target_indices, -match_ious, detection_indices))
    best = order[np.unique(detection_indices[order], return_index=True)[1]]
    return detection_indices[best], target_indices[best]


def match_detections(
    images: Sequence[tuple[Detections, Labels]],
    iou_threshold: float = 0.5,
    ignored_targets: np.ndarray | None = None,
    ignored_if_unmatched: np.ndarray | None = None,
) -> Matches:
    """Match the detections of many images to their labels at once.

    Each detection is assigned to the box of its class that it overlaps most. Of a box's detections,
    the one with the highest score is a true positive, and the others are false positives. A
    detection that is assigned to an ignored box does not count. A box of class `IGNORED` is
    ignored, and accepts detections of every class.

    Args:
        images: Each image's detections, on the CPU, and its labels, in the same frame.
        iou_threshold: The minimum IoU of a match.
        ignored_targets: A mask over the concatenated labels, of further boxes to ignore. They
            accept only detections of their class.
        ignored_if_unmatched: A mask over the concatenated detections, of those that count only if
            they are assigned to a box.
    """
    detections, detection_images, targets, target_images = concatenate_images(images)
    detection_indices, target_indices = _assign_targets(
        detections, detection_images, targets, target_images, iou_threshold
    )
    scores, classes = detections.scores.numpy(), detections.classes.numpy()

    order = np.argsort(-scores[detection_indices], kind="stable")
    first_of_target = order[np.unique(target_indices[order], return_index=True)[1]]
    is_true_positive = np.zeros(len(scores), bool)
    is_true_positive[detection_indices[first_of_target]] = True

    is_ignored = targets.classes == IGNORED
    if ignored_targets is not None:
        is_ignored |= ignored_targets
    is_counted = np.ones(len(scores), bool)
    if ignored_if_unmatched is not None:
        is_counted &= ~ignored_if_unmatched
    is_counted[detection_indices] = ~is_ignored[target_indices]
    return Matches(
        scores[is_counted],
        classes[is_counted],
        is_true_positive[is_counted],
        targets.classes[~is_ignored],
        np.bincount(detection_images.numpy()[is_counted], minlength=len(images)),
        np.bincount(target_images.numpy()[~is_ignored], minlength=len(images)),
    )


def count_objects(matches: Matches, class_index: int) -> int:
    """Return the number of ground-truth objects of one class."""
    return int(np.count_nonzero(matches.objects == class_index))


def compute_precision_curve(matches: Matches, class_index: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the recall and the precision after each detection of a class, by descending score."""
    in_class = matches.classes == class_index
    order = np.argsort(-matches.scores[in_class], kind="stable")
    true_positive_counts = np.cumsum(matches.true_positives[in_class][order])
    recall = true_positive_counts / max(count_objects(matches, class_index), 1)
    return recall, true_positive_counts / np.arange(1, len(order) + 1)


def find_best_f1(matches: Matches) -> tuple[float | None, float]:
    """Return the score threshold that maximises F1 over all classes together, and that F1.

    The threshold is midway between two scores. Without a true positive, it is None.
    """
    if not matches.true_positives.any():
        return None, 0.0
    order = np.argsort(-matches.scores, kind="stable")
    scores = matches.scores[order]
    detection_counts = np.arange(1, len(order) + 1)
    f1 = 2 * np.cumsum(matches.true_positives[order]) / (detection_counts + len(matches.objects))
    next_scores = np.append(scores[1:], scores[-1] / 2)
    best = np.argmax(f1 * (scores > next_scores))  # no threshold separates equal scores
    return float(scores[best] + next_scores[best]) / 2, float(f1[best])


def integrate_precision(
    recall: np.ndarray, precision: np.ndarray, eleven_points: bool
) -> np.ndarray:
    """Return the AP (...) of curves (..., N). See `compute_average_precision`."""
    padded = np.concatenate([precision, np.zeros((*precision.shape[:-1], 1))], -1)
    envelope = np.maximum.accumulate(padded[..., ::-1], -1)[..., ::-1]
    if eleven_points:
        indices = [np.count_nonzero(recall < level, -1) for level in np.arange(0, 1.001, 0.1)]
        return np.take_along_axis(envelope, np.stack(indices, -1), -1).mean(-1)
    return np.vecdot(np.diff(recall, prepend=0), envelope[..., :-1])


def compute_average_precision(
    matches: Matches, class_index: int, eleven_points: bool = True
) -> float | None:
    """Return the AP of one class, or None if it has no objects.

    With `eleven_points`, precision is averaged at 11 recall values. Otherwise it is integrated.
    """
    if class_index not in matches.objects:
        return None
    return float(integrate_precision(*compute_precision_curve(matches, class_index), eleven_points))


def compute_mean_ap(matches: Matches, eleven_points: bool = True) -> float | None:
    """Return the mean AP over the classes that have objects, or None if no class has any."""
    class_aps = [
        compute_average_precision(matches, class_index, eleven_points) or 0
        for class_index in np.unique(matches.objects)
    ]
    return sum(class_aps) / len(class_aps) if class_aps else None


def compute_precision_recall(
    matches: Matches, class_index: int, score_threshold: float
) -> tuple[float, float]:
    """Return the precision and the recall of one class's detections from `score_threshold` up."""
    is_selected = (matches.classes == class_index) & (matches.scores >= score_threshold)
    true_positive_count = matches.true_positives[is_selected].sum()
    return (
        float(true_positive_count / max(is_selected.sum(), 1)),
        float(true_positive_count / max(count_objects(matches, class_index), 1)),
    )
