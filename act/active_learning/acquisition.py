"""Acquisition scores, and the selection of an informative and diverse subset."""

import heapq
from collections.abc import Sequence

import numpy as np

from act.active_learning.redundancy import KnownPairs, Redundancy
from act.datasets.index.near_duplicates import PairSummary


def compute_acquisition_scores(
    predictions: Sequence[tuple[np.ndarray, np.ndarray]], threshold: float, class_count: int
) -> np.ndarray:
    """Return each pair's sum, over its detections, of uncertainty times class rarity.

    Uncertainty rises from 0 at half of `threshold` to 1 at `threshold`, and falls to 0.5 at a score
    of 1. Rarity is the inverse square root of the class's smoothed number of detections.

    Args:
        predictions: Each pair's detection scores (N) and class indices (N).
        threshold: The model's score threshold.
        class_count: The number of classes.
    """
    detection_counts = sum(
        np.bincount(classes[scores >= threshold], minlength=class_count)
        for scores, classes in predictions
    )
    rarity = 1 / np.sqrt(np.add(detection_counts, 1 + 0.01 * np.sum(detection_counts)))
    knots = threshold / 2, threshold, max(1, threshold + 1e-6)
    return np.array(
        [np.interp(scores, knots, (0, 1, 0.5)) @ rarity[classes] for scores, classes in predictions]
    )


def _normalise_embeddings(embeddings: np.ndarray) -> np.ndarray:
    """Standardise each dimension of `embeddings` (N, D), and scale each row to unit length."""
    embeddings = (embeddings - embeddings.mean(0)) / (embeddings.std(0) + 1e-6)
    return embeddings / (np.linalg.norm(embeddings, axis=1, keepdims=True) + 1e-6)


def select_coreset(
    embeddings: np.ndarray,
    acquisition_scores: np.ndarray,
    labelled_embeddings: np.ndarray,
    count: int,
    summaries: Sequence[PairSummary] = (),
    known_pairs: KnownPairs | None = None,
) -> list[int]:
    """Select the `count` candidates that best represent all, by greedy facility location.

    A pair covers a candidate by (its acquisition score × their cosine similarity)², and each
    candidate counts its highest coverage by a selected or labelled pair. High scores therefore come
    first, but a scene that is already covered adds nothing.

    Args:
        embeddings: The candidates' embeddings (N, D).
        acquisition_scores: Their scores (N).
        labelled_embeddings: The embeddings (M, D) of the pairs that are already labelled.
        count: The number to select. Fewer are selected if only near-duplicates are left.
        summaries: The candidates' summaries (N), if `known_pairs` is given.
        known_pairs: The pairs against which `Redundancy` is measured. The selected ones are added.

    Returns:
        Indices into `embeddings`, in the order of selection.
    """
    embeddings, labelled_embeddings = np.split(
        _normalise_embeddings(np.concatenate([embeddings, labelled_embeddings])), [len(embeddings)]
    )
    # The offset lets a novel scene be selected even if its score is 0.
    weights = acquisition_scores + 0.02 * acquisition_scores.mean() + 1e-12
    coverage = np.zeros(len(embeddings))
    for labelled_embedding in labelled_embeddings:
        similarity = (embeddings @ labelled_embedding).clip(0)
        # A labelled pair has no score, so it takes that of the best candidate that it resembles.
        weight = (similarity * weights).max()
        coverage = np.maximum(coverage, (similarity * weight) ** 2)
    # Lazy evaluation: gains only decrease and redundancy only increases, so an earlier entry is a
    # bound, and few need to be recomputed. The heap holds (redundancy, -gain, index).
    heap = [(Redundancy.NONE, -np.inf, index) for index in range(len(embeddings))]
    selected: list[int] = []
    while len(selected) < count and heap and heap[0][0] < Redundancy.NEAR_DUPLICATE:
        level, _, index = heapq.heappop(heap)
        similarity = (embeddings @ embeddings[index]).clip(0)
        new_coverage = np.maximum(coverage, (weights[index] * similarity) ** 2)
        entry = level, (coverage - new_coverage).sum(), index
        if heap and entry > heap[0]:
            heapq.heappush(heap, entry)
        elif known_pairs and known_pairs.exceeds_level(summaries[index], level):
            heapq.heappush(heap, (Redundancy(level + 1), *entry[1:]))
        else:
            selected.append(index)
            coverage = new_coverage
            if known_pairs:
                known_pairs.add_pair(summaries[index])
    return selected
