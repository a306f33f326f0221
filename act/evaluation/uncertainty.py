"""The entries of metrics.json that have confidence intervals: AP, counts, and two models' gap."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from act.evaluation.average_precision import Matches, compute_average_precision, compute_mean_ap
from act.evaluation.bootstrap import (
    CONFIDENCE,
    Resamples,
    draw_resamples,
    resample_average_precision,
)
from act.evaluation.error_analysis import EvaluatedPair, match_evaluated_pairs
from act.evaluation.operating_point import match_written_detections


@dataclass(frozen=True)
class ModelResults:
    """One model's results, and how they are scored.

    Attributes:
        pairs: Its detections, with the labels.
        classes: The class names, in the order of their indices.
        score_threshold: The one that `act predict` uses.
        iou_threshold: The minimum IoU of a true positive.
        eleven_points: Whether AP is interpolated at 11 recall values.
    """

    pairs: Sequence[EvaluatedPair]
    classes: Sequence[str]
    score_threshold: float
    iou_threshold: float
    eleven_points: bool

    @cached_property
    def matches(self) -> Matches:
        """The matches of all detections."""
        return match_evaluated_pairs(self.pairs, self.iou_threshold)

    @cached_property
    def written_matches(self) -> Matches:
        """The matches of the detections that `act predict` writes."""
        images = ((pair.detections, pair.labels) for pair in self.pairs)
        return Matches.concatenate(
            match_written_detections(images, self.iou_threshold, self.score_threshold)
        )

    @cached_property
    def resamples(self) -> Resamples:
        """The resamples of `pairs`."""
        stems = [pair.stem for pair in self.pairs]
        return draw_resamples(stems, [pair.view_descriptor for pair in self.pairs])

    def resample_class_aps(self, resamples: Resamples) -> dict[str, np.ndarray]:
        """Return each class's AP (R,) in each of `resamples`."""
        return {
            name: resample_average_precision(self.matches, index, resamples, self.eleven_points)
            for index, name in enumerate(self.classes)
        }

    def compute_class_ap(self, name: str) -> float | None:
        """Return the AP of one class, or None if it has no objects."""
        return compute_average_precision(self.matches, self.classes.index(name), self.eleven_points)


def _divide(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    return numerators / np.where(denominators > 0, denominators, np.nan)


def _average_classes(class_aps: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return each resample's mean AP over the classes of which it has objects."""
    values = np.array(list(class_aps.values()))
    return _divide(np.nansum(values, 0), np.isfinite(values).sum(0))


def _describe_resamples(resamples: Resamples) -> dict[str, Any]:
    return dict(
        confidence=CONFIDENCE, flights=resamples.flight_count, units=resamples.independent_count
    )


def summarise_intervals(results: ModelResults) -> dict[str, Any]:
    """Return the entry "intervals", of the mAP and of each class's AP."""
    resamples = results.resamples
    class_aps = results.resample_class_aps(resamples)
    return dict(
        _describe_resamples(resamples),
        mAP=resamples.compute_interval(_average_classes(class_aps)),
        classes={name: resamples.compute_interval(values) for name, values in class_aps.items()},
    )


def summarise_counts(results: ModelResults) -> dict[str, Any]:
    """Return the entry "counts": each class's written detections against its labelled objects."""
    resamples, matches = results.resamples, results.written_matches
    class_counts = {}
    for index, name in enumerate(results.classes):
        labelled = matches.count_objects_by_image(index)
        errors = matches.count_detections_by_image(index) - labelled
        relative_errors = _divide(resamples.sum_values(errors), resamples.sum_values(labelled))
        class_counts[name] = dict(
            labelled=int(labelled.sum()),
            detected=int((labelled + errors).sum()),
            relative_error=float(errors.sum() / labelled.sum()) if labelled.any() else None,
            interval=resamples.compute_interval(relative_errors),
            mean_absolute_error=float(np.abs(errors).mean()),
        )
    return dict(threshold=results.score_threshold, classes=class_counts)


def summarise_comparison(results: ModelResults, baseline: ModelResults) -> dict[str, Any]:
    """Return the entry "comparison": the APs of `results` minus those of `baseline`.

    Both have the same pairs in the same order, and each resample draws the same pairs for both.
    """
    resamples = results.resamples
    class_aps, baseline_aps = (model.resample_class_aps(resamples) for model in (results, baseline))

    def summarise_difference(
        value: float | None, baseline_value: float | None, differences: np.ndarray
    ) -> dict[str, Any]:
        return dict(
            model=value,
            baseline=baseline_value,
            difference=None if value is None or baseline_value is None else value - baseline_value,
            interval=resamples.compute_interval(differences),
        )

    return dict(
        _describe_resamples(resamples),
        pairs=len(results.pairs),
        mAP=summarise_difference(
            compute_mean_ap(results.matches, results.eleven_points),
            compute_mean_ap(baseline.matches, results.eleven_points),
            _average_classes(class_aps) - _average_classes(baseline_aps),
        ),
        classes={
            name: summarise_difference(
                results.compute_class_ap(name),
                baseline.compute_class_ap(name),
                class_aps[name] - baseline_aps[name],
            )
            for name in results.classes
        },
    )
