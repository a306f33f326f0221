"""The likely cause of an mAP near 0, from hypotheses that are tested on the detections."""

from collections.abc import Sequence

import numpy as np
import torch

from act.evaluation.error_analysis import match_objects
from act.structures import Labels
from act.structures.batch import Detections, apply_class_agnostic_nms

MAX_DIAGNOSED_MAP = 0.01
MAX_DIAGNOSED_IMAGE_COUNT = 100

type _Images = Sequence[tuple[Detections, Labels]]

_MIN_MATCHED_FRACTION = 0.25  # of the objects, for a hypothesis to hold
_MIN_CONFIDENT_SCORE = 0.1
_LOOSE_IOU = 0.1
_MIN_SCALE_ERROR = 0.03
_MIN_SHIFT = 4  # in pixels
_MAX_VOTING_DETECTIONS, _MAX_VOTING_LABELS = 10, 50  # of one image
_RELATIVE_SCALES = np.geomspace(0.5, 2, 141)  # times the ratio of the median lengths
_MIN_SIZE_RATIO = 1.5
_MODALITY_REMEDY = "check 'drawn_on', --drawn-on and the image size that the coordinates refer to"


def _select_top_detections(detections: Detections, labels: Labels) -> Detections:
    """Keep at most two detections for each object, so that few match by chance."""
    distinct = apply_class_agnostic_nms(detections)
    return distinct.select(distinct.scores.argsort(descending=True, stable=True)[: 2 * len(labels)])


def _match_classes(images: _Images, iou_threshold: float) -> np.ndarray:
    """Return the labelled and the detected class (K, 2) of each match, regardless of class."""
    rows = []
    for detections, labels in images:
        matches = match_objects(detections, labels, iou_threshold)
        detected_classes = detections.classes.numpy()[matches.detection_indices]
        rows.append(np.c_[labels.classes[matches.label_indices], detected_classes])
    return np.concatenate(rows)


def _compute_recall(images: _Images, iou_threshold: float) -> float:
    """Return the fraction of the objects that a detection of any class matches."""
    return len(_match_classes(images, iou_threshold)) / sum(len(labels) for _, labels in images)


def _explain_classes(images: _Images, classes: Sequence[str], iou_threshold: float) -> str | None:
    matches = _match_classes(images, iou_threshold)
    confusions = matches[matches[:, 0] != matches[:, 1]]
    if len(confusions) < _MIN_MATCHED_FRACTION * sum(len(labels) for _, labels in images):
        return None
    distinct, counts = np.unique(confusions, axis=0, return_counts=True)
    labelled, detected = distinct[counts.argmax()]
    return (
        f"the boxes match, but their classes do not ({counts.max()} of {len(matches)} matches are "
        f"'{classes[labelled]}' detected as '{classes[detected]}'): check the names and the order "
        "of 'classes'"
    )


def _compute_median_lengths(images: _Images) -> tuple[float, float]:
    """Return the median longer side of the detections, and of the labels, in pixels."""
    detected, labelled = (
        float(
            np.median(np.concatenate([np.asarray(entry.boxes)[:, 2:4] for entry in entries]).max(1))
        )
        for entries in zip(*images, strict=True)
    )
    return max(detected, 1e-6), labelled


def _fit_coordinate_transform(images: _Images) -> tuple[float, np.ndarray]:
    """Return the scale and the translation (2,) that move the most detections onto labels.

    The correspondences are unknown, so at each scale, every combination of a detection and a label
    of one image votes for its translation. A least-squares fit refines the winning cell.
    """
    combinations = [
        np.broadcast_arrays(
            detections.boxes.numpy()[:_MAX_VOTING_DETECTIONS, None, :2],
            labels.boxes[None, :_MAX_VOTING_LABELS, :2],
        )
        for detections, labels in images
    ]
    sources, targets = np.concatenate([np.reshape(pair, (2, -1, 2)) for pair in combinations], 1)
    detected_length, labelled_length = _compute_median_lengths(images)

    def find_inliers(scale: float) -> np.ndarray:
        cells = np.rint((targets - scale * sources) / (labelled_length / 2))
        _, cell_indices, counts = np.unique(
            cells @ (2**20, 1), return_inverse=True, return_counts=True
        )
        return np.flatnonzero(cell_indices == counts.argmax())

    inliers = max(map(find_inliers, _RELATIVE_SCALES * labelled_length / detected_length), key=len)
    sources, targets = sources[inliers], targets[inliers]
    offsets = sources - sources.mean(0)
    scale = float((offsets * (targets - targets.mean(0))).sum() / max((offsets**2).sum(), 1e-12))
    return scale, targets.mean(0) - scale * sources.mean(0)


def _explain_coordinates(images: _Images, iou_threshold: float) -> str | None:
    """Test whether the detections match after a scaling and a translation of their coordinates."""
    scale, translation = _fit_coordinate_transform(images)
    is_scaled = abs(scale - 1) > _MIN_SCALE_ERROR
    changes = [f"multiplied by {scale:.2g}"] if is_scaled else []
    if np.abs(translation).max() >= _MIN_SHIFT:
        changes.append(f"shifted by ({translation[0]:z.0f}, {translation[1]:z.0f}) px")
    if scale <= 0 or not changes:
        return None
    matrix = np.c_[scale * np.eye(2), translation]
    transformed = [(detections.apply_affine(matrix), labels) for detections, labels in images]
    if _compute_recall(transformed, iou_threshold) < _MIN_MATCHED_FRACTION:
        return None
    return (
        f"the detections match the labels if their coordinates are {' and '.join(changes)}, so "
        f"they are at another scale or on the other modality: {_MODALITY_REMEDY}"
    )


def _explain_scores(images: _Images) -> str | None:
    max_score = float(torch.cat([detections.scores for detections, _ in images]).max())
    if max_score >= _MIN_CONFIDENT_SCORE:
        return None
    return (
        f"the highest score is {max_score:.2g}, so the model has trained too briefly, or on other "
        "kinds of images: train for more steps, or on these images"
    )


def _explain_overlaps(images: _Images, iou_threshold: float) -> str | None:
    if (recall := _compute_recall(images, _LOOSE_IOU)) < _MIN_MATCHED_FRACTION:
        return None
    return (
        f"detections overlap {recall:.0%} of the objects, but below IoU {iou_threshold}: train for "
        "more steps, or check the angles, 'drawn_on' and the homography"
    )


def _explain_sizes(images: _Images) -> str:
    detected, labelled = _compute_median_lengths(images)
    if max(detected, labelled) > _MIN_SIZE_RATIO * min(detected, labelled):
        return (
            f"the detections have a median length of {detected:.0f} px, and the labels of "
            f"{labelled:.0f} px, so the scale or the modality may differ: {_MODALITY_REMEDY}; or "
            "else train for more steps"
        )
    return (
        "the detections are not where the labels are: check that both belong to these images and "
        "to the same modality; or else train for more steps"
    )


def explain_low_map(images: _Images, classes: Sequence[str], iou_threshold: float) -> str:
    """Return the likely cause of an mAP below `MAX_DIAGNOSED_MAP`, and its remedy.

    Args:
        images: The detections and the labels of a sample of the images that have objects.
        classes: The class names.
        iou_threshold: The minimum IoU of a true positive.
    """
    if not images:
        return "the reference modality's labels have no objects: check --reference and 'classes'"
    images = [
        (_select_top_detections(detections, labels.objects), labels.objects)
        for detections, labels in images
        if len(detections.scores)
    ]
    if not images:
        return (
            "there are no detections in the images with objects: train for more steps or, for "
            "prediction files, write them with a lower score threshold and check 'ignore'"
        )
    return (
        _explain_classes(images, classes, iou_threshold)
        or _explain_scores(images)
        or _explain_coordinates(images, iou_threshold)
        or _explain_overlaps(images, iou_threshold)
        or _explain_sizes(images)
    )
