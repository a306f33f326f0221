"""The lengths of a run, in optimizer steps and in remaining time."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from act.datasets.sampler import validate_counts

_TIMED_STEP_COUNT = 200


@dataclass(frozen=True)
class Schedule:
    """A run of `epoch_count` epochs of `epoch_steps` steps. `burn_in` is a length, as below."""

    epoch_count: int
    epoch_steps: int
    burn_in: float

    def __post_init__(self) -> None:
        validate_counts(
            {"train_cfg.epochs": self.epoch_count, "train_cfg.epoch_steps": self.epoch_steps}
        )

    @property
    def total_steps(self) -> int:
        """The length of the run."""
        return self.epoch_count * self.epoch_steps

    @property
    def burn_in_steps(self) -> int:
        """The number of steps before the first unlabelled pair."""
        return self.to_step_count(self.burn_in)

    def to_step_count(self, length: float) -> int:
        """Convert a `length` that is a number of steps or, below 1, a fraction of the run."""
        return round(length * self.total_steps if length < 1 else length)


def count_pass_steps(
    dataset_config: Mapping[str, Any],
    labelled_count: int,
    unlabelled_count: int,
    batches_per_step: int,
) -> int:
    """Return the steps of one pass over the unlabelled pairs or, without any, the labelled ones.

    Args:
        dataset_config: The config of `TrainingBatches`, which has the batch sizes.
        labelled_count, unlabelled_count: The numbers of pairs.
        batches_per_step: The number of processes times the number of accumulated batches.
    """
    key = "unlabelled_pairs" if unlabelled_count else "labelled_pairs"
    batch_size = dataset_config.get(key, 1)
    validate_counts({f"train_dataloader.dataset.{key}": batch_size})
    return math.ceil((unlabelled_count or labelled_count) / batch_size / batches_per_step)


class TimeEstimator:
    """Estimates the time of a run's remaining steps from the durations of its recent ones.

    Args:
        total_steps: The length of the run.
        unlabelled_start_step: The first step with unlabelled pairs, if any.
        cost_ratio: The expected duration of such a step, relative to an earlier one.
    """

    def __init__(
        self, total_steps: int, unlabelled_start_step: int | None, cost_ratio: float
    ) -> None:
        self._total_steps = total_steps
        self._start_step = total_steps if unlabelled_start_step is None else unlabelled_start_step
        self._cost_ratio = cost_ratio
        self._is_past_burn_in = False
        self._unit_seconds: deque[float] = deque(maxlen=_TIMED_STEP_COUNT)

    def record_step(self, step: int, seconds: float) -> None:
        """Record the duration of `step`, which counts from 0."""
        is_past_burn_in = step >= self._start_step
        if is_past_burn_in and not self._is_past_burn_in:
            self._unit_seconds.clear()  # measurements now replace the expected ratio
        self._is_past_burn_in = is_past_burn_in
        self._unit_seconds.append(seconds / (self._cost_ratio if is_past_burn_in else 1))

    def estimate_seconds(self, completed_steps: int) -> float | None:
        """Return the time of the steps after `completed_steps`, or None if no step is recorded."""
        if not self._unit_seconds:
            return None
        supervised_steps = max(self._start_step - completed_steps, 0)
        other_steps = self._total_steps - completed_steps - supervised_steps
        return fmean(self._unit_seconds) * (supervised_steps + self._cost_ratio * other_steps)
