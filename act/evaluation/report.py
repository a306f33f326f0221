"""Evaluating a split, and writing its metrics and error analysis, for `act test`."""

import json
import os
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from mmengine.config import Config
from mmengine.dist import is_main_process
from mmengine.evaluator import Evaluator

from act.datasets.index.cache import get_cache_directory
from act.datasets.source import PairSource
from act.errors import InputError
from act.evaluation import figures
from act.evaluation.error_analysis import ErrorAnalysis
from act.evaluation.evaluate import evaluate_detections
from act.evaluation.operating_point import summarise_operating_point
from act.evaluation.predictions import SplitPredictions, predict_split
from act.evaluation.uncertainty import (
    ModelResults,
    summarise_comparison,
    summarise_counts,
    summarise_intervals,
)
from act.inference.predictor import Predictor
from act.runtime.distributed import all_gather_list
from act.runtime.filesystem import (
    create_output_directory,
    get_default_output_directory,
    write_text_atomically,
)
from act.runtime.parallel import track_progress
from act.structures import Pair
from act.structures.batch import Detections

_WORST_PAIR_COUNT = 8


class EvaluationReport(NamedTuple):
    """The directory of metrics.json and the figures, and the contents of metrics.json."""

    directory: Path
    metrics: dict[str, Any]


def _record_results(
    config: Config, predictions: SplitPredictions, title: str
) -> tuple[ErrorAnalysis, Iterable[tuple[Pair, Detections]]]:
    """Return an empty analysis, and the results of `predictions`, whose consumption fills it."""
    source = predictions.dataset.source
    reference = config.val_evaluator.get("reference", "ir")
    analysis = ErrorAnalysis(source.classes, reference, "rgb" in source.preprocessor.modalities)
    results = analysis.record_results(predictions.results)
    return analysis, track_progress(results, title, len(predictions.dataset))


def _validate_comparison(predictions: SplitPredictions, baseline: SplitPredictions) -> None:
    classes, baseline_classes = (item.dataset.source.classes for item in (predictions, baseline))
    if set(classes) != set(baseline_classes):
        raise InputError(
            f"the model has the classes {list(classes)}, but that of --compare has "
            f"{list(baseline_classes)}: compare models of the same classes"
        )
    if not set(predictions.dataset.stems) & set(baseline.dataset.stems):
        raise InputError(
            "no pair is evaluated for both the model and that of --compare: set 'val' to a list "
            "of pairs that neither was trained on"
        )


def _compare_models(results: ModelResults, baseline: ErrorAnalysis) -> dict[str, Any]:
    """Compare two models on the pairs that are evaluated for both."""
    baseline_pairs = {pair.stem: pair for pair in baseline.pairs}
    pairs = [pair for pair in results.pairs if pair.stem in baseline_pairs]
    return summarise_comparison(
        replace(results, pairs=pairs),
        replace(
            results, pairs=[baseline_pairs[pair.stem] for pair in pairs], classes=baseline.classes
        ),
    )


def _write_analysis(
    directory: Path,
    metrics: dict[str, Any],
    analysis: ErrorAnalysis,
    results: ModelResults,
    source: PairSource,
) -> None:
    """Add the error analysis to `metrics`, and write metrics.json and the figures."""
    classes, iou_threshold = source.classes, results.iou_threshold
    score_threshold = metrics["best_f1"]["threshold"] or metrics["threshold"]
    counts, worst_pairs = analysis.count_errors(iou_threshold, score_threshold, _WORST_PAIR_COUNT)
    metrics.update(
        predict=summarise_operating_point(
            [results.written_matches], classes, results.score_threshold
        ),
        intervals=summarise_intervals(results),
        counts=summarise_counts(results),
        breakdown=analysis.compute_breakdown(iou_threshold, results.eleven_points),
        confusion=counts.tolist(),
        worst={pair.stem: error_count for error_count, pair in worst_pairs},
    )
    write_text_atomically(directory / "metrics.json", json.dumps(metrics, indent=1) + "\n")
    figures.plot_precision_recall(directory / "precision_recall.png", results.matches, classes)
    figures.plot_confusion_matrix(directory / "confusion.png", counts, classes, score_threshold)
    figures.draw_worst_pairs(directory, worst_pairs, source, iou_threshold)


def write_report(
    config: Config,
    predictions: SplitPredictions,
    directory: Path | None = None,
    baseline: SplitPredictions | None = None,
) -> EvaluationReport | None:
    """Evaluate `predictions`, and write the report. In a process group, every rank must call this.

    Args:
        config: The config whose `val_evaluator` defines the metrics.
        predictions: The detections.
        directory: A new or empty directory. By default, one in work_dirs/, or in the cache if the
            working directory is read-only.
        baseline: The detections of another model, to compare with.

    Returns:
        The report in the main process, and None in the others.
    """
    if baseline:
        _validate_comparison(predictions, baseline)
    if directory is None:
        parent = Path("work_dirs") if os.access(".", os.W_OK) else get_cache_directory()
        directory = get_default_output_directory("test", False, parent)
    evaluator = Evaluator(config.val_evaluator)
    with create_output_directory(directory) if is_main_process() else nullcontext():
        analysis, pairs = _record_results(config, predictions, "Evaluating")
        metrics = evaluate_detections(pairs, predictions.dataset, evaluator)
        analysis.pairs = all_gather_list(analysis.pairs)
        if predictions.change_counts is not None:
            counts = all_gather_list([predictions.change_counts])
            metrics["adapted"] = {name: sum(rank[name] for rank in counts) for name in counts[0]}
        if baseline:
            baseline_analysis, pairs = _record_results(config, baseline, "Comparing")
            for _ in pairs:
                pass
            baseline_analysis.pairs = all_gather_list(baseline_analysis.pairs)
        if not is_main_process():
            return None
        results = ModelResults(
            analysis.pairs,
            analysis.classes,
            predictions.threshold or metrics["predict"]["threshold"],
            metrics["iou"],
            metrics["interpolation"] == "11-point",
        )
        if baseline:
            metrics["comparison"] = _compare_models(results, baseline_analysis)
        _write_analysis(directory, metrics, analysis, results, predictions.dataset.source)
    return EvaluationReport(directory, metrics)


def evaluate_model(
    config: Config, predictor: Predictor, source: PairSource, directory: Path | None = None
) -> EvaluationReport | None:
    """Call `write_report` for a model's detections in `source`."""
    return write_report(config, predict_split(config, predictor, source), directory)
