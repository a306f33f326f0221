"""Detecting objects in a split, and computing its metrics."""

from collections.abc import Iterable, Iterator
from typing import Any

from mmengine.evaluator import Evaluator

from act.datasets.evaluation import ScoringPairs
from act.inference.predictor import Predictor
from act.runtime.distributed import shard_items
from act.runtime.parallel import map_prefetched
from act.structures import Pair
from act.structures.batch import Detections


def load_shard(dataset: ScoringPairs, thread_count: int) -> Iterator[Pair]:
    """Yield the pairs of this rank's shard of `dataset`, decoded in `thread_count` threads."""
    return map_prefetched(dataset.__getitem__, shard_items(range(len(dataset))), thread_count)


def predict_dataset(
    dataset: ScoringPairs, predictor: Predictor
) -> Iterator[tuple[Pair, Detections]]:
    """Yield each pair of this rank's shard, with its detections in the pair's reference frame."""
    pairs = load_shard(dataset, predictor.thread_count)
    results = predictor.predict_stream((pair, pair.rgb, pair.ir) for pair in pairs)
    return ((pair, detections.to_tensors()) for pair, detections in results)


def evaluate_detections(
    results: Iterable[tuple[Pair, Detections]], dataset: ScoringPairs, evaluator: Evaluator
) -> dict[str, Any]:
    """Return the evaluator's metrics, with the split's name as `split` and its size as `pairs`.

    `excluded_pairs` is the number of further pairs that are omitted, as the model trained on them.

    Every rank must call this, with the `results` of its shard of `dataset`.
    """
    evaluator.dataset_meta = dict(classes=dataset.source.classes)
    for pair, detections in results:
        evaluator.process([detections], [pair])
    return dict(
        evaluator.evaluate(len(dataset)),
        split=dataset.split,
        pairs=len(dataset),
        excluded_pairs=dataset.excluded_count,
    )
