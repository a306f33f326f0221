"""Which pairs and random generators a training batch gets. Nothing here reads or changes pixels."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from act.errors import InputError
from act.structures import Labels

# The prefixes of `SamplingState`'s tensor names in a checkpoint.
_PROPOSAL_BOXES = "sightings.boxes."
_PROPOSAL_CLASSES = "sightings.classes."
_HARD_NEGATIVES = "false_alarms."


class _RandomStream(IntEnum):
    """The element of a seed sequence that makes these three independent of each other."""

    LABELLED = 0
    UNLABELLED = 1
    ROIS = 2


class BatchKey(NamedTuple):
    """The address of a batch: its optimizer step, and its index among the accumulated batches."""

    step: int
    micro_batch: int = 0


class PairSample(NamedTuple):
    """A pair of a batch, and the generator for all of its augmentation.

    Attributes:
        box: A box (5) that replaces the pair's objects in positioning its crop.
    """

    stem: str
    rng: np.random.Generator
    box: np.ndarray | None = None


def validate_counts(counts: Mapping[str, object]) -> None:
    """Raise unless each value of `counts`, by config key, is a positive integer."""
    for key, count in counts.items():
        if not isinstance(count, int) or count < 1:
            raise InputError(f"{key} must be a positive integer, got {count!r}")


@lru_cache(maxsize=8)
def _compute_permutation(seed: int, stream_id: int, cycle: int, length: int) -> np.ndarray:
    return np.random.default_rng([seed, stream_id, cycle, 0]).permutation(length)


@dataclass(frozen=True)
class PairSampler:
    """Slices endless shuffled passes over the pairs into batches, as a pure function of `BatchKey`.

    Batches are numbered by step, then rank, then micro-batch. So N processes get the same batches
    as one process that accumulates N.

    Attributes:
        labelled, unlabelled: The stems of the training pairs.
        seed: The run's seed.
        labelled_batch_size, unlabelled_batch_size: The number of samples in a batch.
        crops_per_pair: The number of consecutive samples that come from one pair.
        unlabelled_start_step: The first step with unlabelled samples. None if no step has any.
        rank, world_size: This process's rank, and the number of processes.
        micro_batch_count: The number of batches that a process accumulates in a step.
    """

    labelled: Sequence[str]
    unlabelled: Sequence[str]
    seed: int
    labelled_batch_size: int = 1
    unlabelled_batch_size: int = 1
    crops_per_pair: int = 1
    unlabelled_start_step: int | None = None
    rank: int = 0
    world_size: int = 1
    micro_batch_count: int = 1

    def sample_labelled(self, key: BatchKey) -> list[PairSample]:
        """Return the labelled samples of a batch."""
        return self._sample_pairs(
            _RandomStream.LABELLED, self.labelled, self.labelled_batch_size, key
        )

    def sample_unlabelled(self, key: BatchKey) -> list[PairSample]:
        """Return the unlabelled samples of a batch. There are none during burn-in."""
        if self.unlabelled_start_step is None or key.step < self.unlabelled_start_step:
            return []
        return self._sample_pairs(
            _RandomStream.UNLABELLED, self.unlabelled, self.unlabelled_batch_size, key
        )

    def find_unlabelled_stems(self, steps: range) -> set[str]:
        """Return the unlabelled pairs that any process samples in `steps`, which follow burn-in."""
        step_size = self.world_size * self.micro_batch_count * self.unlabelled_batch_size
        indices = range(steps.start * step_size, steps.stop * step_size)
        # Any two passes' worth of samples contain one complete pass.
        indices = indices[: 2 * self.crops_per_pair * len(self.unlabelled)]
        return {self._get_stem(_RandomStream.UNLABELLED, self.unlabelled, i) for i in indices}

    def create_roi_generator(self, key: BatchKey) -> np.random.Generator:
        """Return the generator for a batch's RoI crops."""
        return np.random.default_rng([self.seed, _RandomStream.ROIS, self._get_batch_index(key)])

    def _get_batch_index(self, key: BatchKey) -> int:
        return (key.step * self.world_size + self.rank) * self.micro_batch_count + key.micro_batch

    def _get_stem(self, stream_id: _RandomStream, stems: Sequence[str], index: int) -> str:
        cycle, position = divmod(index // self.crops_per_pair, len(stems))
        return stems[_compute_permutation(self.seed, stream_id, cycle, len(stems))[position]]

    def _sample_pairs(
        self, stream_id: _RandomStream, stems: Sequence[str], batch_size: int, key: BatchKey
    ) -> list[PairSample]:
        first_index = self._get_batch_index(key) * batch_size
        samples = []
        for index in range(first_index, first_index + batch_size):
            cycle, position = divmod(index, self.crops_per_pair * len(stems))
            rng = np.random.default_rng([self.seed, stream_id, cycle, 1 + position])
            samples.append(PairSample(self._get_stem(stream_id, stems, index), rng))
        return samples


class SamplingState:
    """The teacher's detections that later batches depend on. Hooks set them, in pixels of a pair.

    Loader workers hold copies, so the loop restarts them after each stage that may change this.

    Attributes:
        crop_proposals: Detections in unlabelled pairs, by stem and in order of falling score.
        hard_negatives: False positives (N, 6) in labelled pairs, by stem: box and score.
    """

    def __init__(self) -> None:
        self.crop_proposals: Mapping[str, Labels] = {}
        self.hard_negatives: Mapping[str, np.ndarray] = {}
        self._derived_values: dict[Hashable, Any] = {}

    def get_derived[Value](self, build: Callable[..., Value], *arguments: Hashable) -> Value:
        """Return `build(self, *arguments)`, which is cached until the state changes."""
        key = build, arguments
        if key not in self._derived_values:
            self._derived_values[key] = build(self, *arguments)
        return self._derived_values[key]

    def set_crop_proposals(self, crop_proposals: Mapping[str, Labels]) -> None:
        """Replace all crop proposals."""
        self.crop_proposals = crop_proposals
        self._derived_values.clear()

    def set_hard_negatives(self, hard_negatives: Mapping[str, np.ndarray]) -> None:
        """Replace all hard negatives."""
        self.hard_negatives = hard_negatives
        self._derived_values.clear()

    def state_dict(self) -> dict[str, Tensor]:
        """Return the state as tensors, under their names in a checkpoint."""
        arrays = {_HARD_NEGATIVES + stem: rows for stem, rows in self.hard_negatives.items()}
        for stem, labels in self.crop_proposals.items():
            arrays[_PROPOSAL_BOXES + stem] = labels.boxes
            arrays[_PROPOSAL_CLASSES + stem] = labels.classes
        return {name: torch.tensor(array) for name, array in arrays.items()}

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        """Restore the state from `state_dict`'s tensors. Those of other names are ignored."""
        boxes, classes, hard_negatives = (
            {
                name.removeprefix(prefix): tensor.numpy()
                for name, tensor in tensors.items()
                if name.startswith(prefix)
            }
            for prefix in (_PROPOSAL_BOXES, _PROPOSAL_CLASSES, _HARD_NEGATIVES)
        )
        self.set_crop_proposals({stem: Labels(boxes[stem], classes[stem]) for stem in boxes})
        self.set_hard_negatives(hard_negatives)
