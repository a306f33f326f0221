"""Applying per-pair transforms to the deferred pairs of a training batch."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from act.structures import Pair
from act.transforms.deferred import DeferredPair
from act.transforms.geometric import CropPair, FlipPair, ResizePair, TurnPair
from act.transforms.planning import compute_pairs

# These read no pixel, so they accept a `DeferredPair`. A subclass might read some.
_GEOMETRIC_TYPES = (CropPair, FlipPair, ResizePair, TurnPair)


class DeferredTransform(ABC):
    """A transform that only records its effect. Called with a `Pair`, it computes it at once."""

    @abstractmethod
    def record(self, pair: DeferredPair, rng: np.random.Generator) -> DeferredPair:
        """Draw the parameters from `rng`, and return `pair` with the transform recorded."""

    def accepts(self, pair: DeferredPair) -> bool:
        """Return whether the transform can be recorded after those that `pair` has."""
        return True

    def __call__(self, pair: Pair, rng: np.random.Generator) -> Pair:
        return compute_pairs([self.record(DeferredPair.from_pair(pair), rng)])[0]


def apply_transforms(
    transforms: Sequence[Any], pairs: Sequence[DeferredPair], rngs: Sequence[np.random.Generator]
) -> list[DeferredPair]:
    """Apply `transforms` in order to each of `pairs`, with its generator in `rngs`.

    Built-in transforms are recorded. Before any other, and before one that cannot follow those
    recorded, such as a flip after a blur, the pixels so far are computed on the CPU.
    """
    for transform in transforms:
        if type(transform) in _GEOMETRIC_TYPES and not any(any(p.operations) for p in pairs):
            pairs = list(map(transform, pairs, rngs))
        elif type(transform).__call__ is DeferredTransform.__call__ and all(
            map(transform.accepts, pairs)
        ):
            pairs = list(map(transform.record, pairs, rngs))
        else:
            pairs = list(map(DeferredPair.from_pair, map(transform, compute_pairs(pairs), rngs)))
    return list(pairs)
