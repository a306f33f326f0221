"""Weighted sampling of boxes across pairs: objects, crop proposals and hard negatives."""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch

from act.datasets.sampler import SamplingState
from act.structures import Labels
from act.structures.batch import Detections, apply_class_agnostic_nms

BACKGROUND = -1
# Without this bound, one false positive of a rare class would fill a large share of all crops.
_MIN_PROPOSAL_CLASS_SIZE = 10


class BoxSample(NamedTuple):
    """A box (5) in pixels of the pair `stem`, and its class index or `BACKGROUND`."""

    stem: str
    box: np.ndarray
    class_index: int


class WeightedBoxSampler:
    """Draws from `samples`, which are grouped by pair, in proportion to their `weights`."""

    def __init__(self, samples: list[BoxSample], weights: np.ndarray) -> None:
        self.samples = samples
        self._cumulative_weights = np.cumsum(weights, dtype=float)
        self._pair_intervals: dict[str, tuple[float, float]] = {}  # of the cumulative weights
        intervals = pairwise([0, *self._cumulative_weights])
        for sample, (low, high) in zip(samples, intervals, strict=True):
            pair_low, _ = self._pair_intervals.get(sample.stem, (low, high))
            self._pair_intervals[sample.stem] = pair_low, high

    def sample_boxes(
        self, count: int, rng: np.random.Generator, per_pair: int = 1
    ) -> list[BoxSample]:
        """Draw `count` samples, of which `per_pair` consecutive ones come from one pair.

        A sample's probability does not depend on `per_pair`. An empty sampler returns none.
        """
        if not self.samples:
            return []
        full_interval = 0, self._cumulative_weights[-1]
        samples = []
        for first in self._sample_interval(full_interval, math.ceil(count / per_pair), rng):
            samples.append(first)
            samples += self._sample_interval(self._pair_intervals[first.stem], per_pair - 1, rng)
        return samples[:count]

    def _sample_interval(
        self, interval: tuple[float, float], count: int, rng: np.random.Generator
    ) -> list[BoxSample]:
        indices = self._cumulative_weights.searchsorted(rng.uniform(*interval, count))
        return [self.samples[index] for index in indices]


def build_object_sampler(
    labels: Mapping[str, Labels], balance: float, min_class_size: int = 1
) -> WeightedBoxSampler:
    """Return a sampler of objects, in which a class's probability is ∝ count ** (1 − `balance`).

    An object of a class with fewer than `min_class_size` is weighted as if the class had that many.
    """
    samples = [
        BoxSample(stem, box, int(class_index))
        for stem, pair_labels in labels.items()
        for box, class_index in zip(
            pair_labels.objects.boxes, pair_labels.objects.classes, strict=True
        )
    ]
    classes = np.array([sample.class_index for sample in samples], int)
    class_sizes = np.bincount(classes).clip(min=min_class_size)
    return WeightedBoxSampler(samples, class_sizes[classes] ** -float(balance))


def build_hard_negative_sampler(state: SamplingState) -> WeightedBoxSampler:
    """Return a sampler of the hard negatives of `state`, weighted by the root of their score."""
    hard_negatives = state.hard_negatives
    rows = [(stem, row) for stem in sorted(hard_negatives) for row in hard_negatives[stem]]
    samples = [BoxSample(stem, row[:5], BACKGROUND) for stem, row in rows]
    return WeightedBoxSampler(samples, np.sqrt([row[5] for _, row in rows]))


def _keep_top_class(proposals: Labels) -> Labels:
    """Keep one class for each object, of `proposals` that are in order of falling score."""
    scores = -torch.arange(float(len(proposals.boxes)))
    detections = Detections(torch.tensor(proposals.boxes), scores, torch.tensor(proposals.classes))
    return apply_class_agnostic_nms(detections).to_labels()


def build_proposal_sampler(state: SamplingState, balance: float) -> WeightedBoxSampler:
    """Return `build_object_sampler`'s sampler of the crop proposals of `state`."""
    # Stems are sorted, because a checkpoint does not keep their order.
    proposals = sorted(state.crop_proposals.items())
    objects = {stem: _keep_top_class(rows) for stem, rows in proposals}
    return build_object_sampler(objects, balance, _MIN_PROPOSAL_CLASS_SIZE)
