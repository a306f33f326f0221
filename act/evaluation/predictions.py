"""The detections that `act test` evaluates: a model's, or those of a directory of files."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from mmengine.config import Config
from mmrotate.registry import DATASETS

from act.datasets.evaluation import ScoringPairs
from act.datasets.source import PairSource
from act.evaluation.evaluate import load_shard
from act.evaluation.external_predictions import find_prediction_metadata, read_predictions
from act.inference.flights.stream import AdaptivePredictor, NamedPair
from act.inference.predictor import Predictor
from act.runtime.distributed import shard_items
from act.structures import Pair
from act.structures.batch import Detections


class SplitPredictions(NamedTuple):
    """The detections in a split.

    Attributes:
        dataset: The evaluated pairs.
        results: Yields this rank's shard of them, once, with their detections.
        threshold: The score threshold that `act predict` uses, if it is known.
        missing_file_count: The number of pairs that have no prediction file.
        change_counts: A model's counts of changed cameras, complete once `results` is exhausted.
    """

    dataset: ScoringPairs
    results: Iterable[tuple[Pair, Detections]]
    threshold: float | None
    missing_file_count: int = 0
    change_counts: Counter[str] | None = None


def _build_dataset(config: Config, source: PairSource) -> ScoringPairs:
    return DATASETS.build(dict(config.val_dataloader.dataset, source=source))


def predict_split(
    config: Config, predictor: Predictor, source: PairSource, adapt: bool = True
) -> SplitPredictions:
    """Return a model's detections, which are computed as they are consumed.

    Args:
        config: The config whose `val_dataloader` and `val_evaluator` define the evaluation.
        predictor: The model.
        source: The data set.
        adapt: Whether to check for changed cameras, as `act predict` does.
    """
    dataset = _build_dataset(config, source)
    change_counts: Counter[str] = Counter()
    is_on_rgb = "rgb" in (config.val_evaluator.get("reference"), config.data.get("drawn_on"))

    def iter_results() -> Iterator[tuple[Pair, Detections]]:
        pairs = load_shard(dataset, predictor.thread_count)
        for pair, detections, adaptation in AdaptivePredictor(
            predictor, is_enabled=adapt
        ).predict_stream(NamedPair(pair, pair.stem, pair.rgb, pair.ir) for pair in pairs):
            change_counts.update(adaptation.count_changes())
            detections = detections.to_arrays()
            boxes = adaptation.to_modality(detections.boxes, "rgb" if is_on_rgb else "ir")
            yield pair, detections._replace(boxes=boxes).to_tensors()

    threshold = predictor.resolve_score_threshold()
    return SplitPredictions(dataset, iter_results(), threshold, change_counts=change_counts)


def read_split_predictions(
    config: Config, prediction_directory: Path, source: PairSource, drawn_on: str | None = None
) -> SplitPredictions:
    """Return any detector's detections in the config's data. See `read_predictions`."""
    assert source.file_source, "only files can be matched to prediction files"
    dataset = _build_dataset(config, source)
    detections, missing_file_count = read_predictions(
        prediction_directory,
        source.file_source,
        dataset.stems,
        drawn_on,
        config.data.get("drawn_on"),
    )
    results = zip(load_shard(dataset, thread_count=2), shard_items(detections), strict=True)
    metadata = find_prediction_metadata(prediction_directory)
    threshold = metadata.model_threshold if metadata else None
    return SplitPredictions(dataset, results, threshold, missing_file_count)
