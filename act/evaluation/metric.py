"""Rotated mAP as an MMEngine metric."""

from collections.abc import Sequence
from typing import Any

from mmengine.evaluator import BaseMetric
from mmrotate.registry import METRICS

from act.errors import InputError
from act.evaluation.average_precision import (
    Matches,
    compute_average_precision,
    compute_mean_ap,
    compute_precision_recall,
    count_objects,
    find_best_f1,
    match_detections,
)
from act.evaluation.diagnosis import MAX_DIAGNOSED_IMAGE_COUNT, MAX_DIAGNOSED_MAP, explain_low_map
from act.evaluation.operating_point import match_written_detections, summarise_operating_point
from act.inference.predictor import DEFAULT_SCORE_THRESHOLD
from act.runtime.distributed import all_gather_list
from act.structures import Labels, Pair
from act.structures.batch import Detections

_MAX_PENDING_COMPARISONS = 2**22  # of a detection with a box, which bounds the memory


@METRICS.register_module()
class RotatedMeanAP(BaseMetric):
    """mAP over the classes that have objects, with each class's AP, precision and recall.

    Args:
        reference: The modality whose labels are the ground truth, "ir" or "rgb".
        interpolation: "11-point" or "area".
        iou: The minimum IoU of a true positive.
        threshold: The score threshold of the precision and recall under "classes". At the
            teacher's threshold, they measure the quality of its pseudo-labels.
    """

    default_prefix = ""
    results: list[Any]

    def __init__(
        self,
        reference: str = "ir",
        interpolation: str = "11-point",
        iou: float = 0.5,
        threshold: float = 0.4,
    ) -> None:
        super().__init__()
        if reference not in ("ir", "rgb"):
            raise InputError(f"val_evaluator.reference must be ir or rgb, got {reference!r}")
        if interpolation not in ("11-point", "area"):
            raise InputError(
                f"val_evaluator.interpolation must be 11-point or area, got {interpolation!r}"
            )
        self.reference = reference
        self.interpolation = interpolation
        self.iou_threshold = iou
        self.score_threshold = threshold
        self._images: list[tuple[Detections, Labels]] = []
        self._pending: list[tuple[Detections, Labels]] = []
        self._pending_comparisons = 0

    def process(self, data_batch: Sequence[Pair], data_samples: Sequence[Detections]) -> None:
        """Queue each pair's detections, in its reference frame. They are matched in chunks."""
        for pair, detections in zip(data_batch, data_samples, strict=True):
            labels = pair.ir_labels if self.reference == "ir" else pair.rgb_labels
            self._images.append((detections, labels))
            self._pending.append((detections, labels))
            self._pending_comparisons += len(detections.scores) * (len(labels) + 1)
            if self._pending_comparisons > _MAX_PENDING_COMPARISONS:
                self._match_pending()

    def _match_pending(self) -> None:
        if self._pending:
            self.results.append(tuple(match_detections(self._pending, self.iou_threshold)))
        self._pending = []
        self._pending_comparisons = 0

    def evaluate(self, size: int) -> dict[str, Any]:
        """Return the metrics over the pairs of all ranks, and reset this metric.

        `size` is unused. MMEngine's method needs it because it gathers one result for each pair,
        from a sampler that repeats some.
        """
        self._match_pending()
        results = all_gather_list(self.results)
        images, self._images, self.results = self._images, [], []
        metrics = self.compute_metrics(results)
        classes = (self.dataset_meta or {})["classes"]

        # The threshold that a model stores after this validation, and `act predict` then uses.
        threshold = metrics["best_f1"]["threshold"] or DEFAULT_SCORE_THRESHOLD
        chunks = all_gather_list(match_written_detections(images, self.iou_threshold, threshold))
        metrics["predict"] = summarise_operating_point(chunks, classes, threshold)
        if metrics["mAP"] < MAX_DIAGNOSED_MAP:
            images = [(detections, labels) for detections, labels in images if labels.objects]
            sample = all_gather_list(images[:: len(images) // MAX_DIAGNOSED_IMAGE_COUNT + 1])
            metrics["diagnosis"] = explain_low_map(sample, classes, self.iou_threshold)
        return metrics

    def compute_metrics(self, results: list[Matches]) -> dict[str, Any]:
        """Return the contents of metrics.json for the matches of all chunks."""
        matches = Matches.concatenate(results)
        eleven_points = self.interpolation == "11-point"
        class_metrics = {}
        for class_index, name in enumerate((self.dataset_meta or {})["classes"]):
            precision, recall = compute_precision_recall(matches, class_index, self.score_threshold)
            class_metrics[name] = dict(
                AP=compute_average_precision(matches, class_index, eleven_points),
                objects=count_objects(matches, class_index),
                precision=precision,
                recall=recall,
            )
        best_threshold, best_f1 = find_best_f1(matches)
        return dict(
            mAP=compute_mean_ap(matches, eleven_points) or 0.0,
            classes=class_metrics,
            reference=self.reference,
            interpolation=self.interpolation,
            iou=self.iou_threshold,
            threshold=self.score_threshold,
            best_f1=dict(threshold=best_threshold, F1=best_f1),
        )
