"""The learning rate schedule."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmrotate.registry import HOOKS

from act.engine.loops import get_train_loop
from act.engine.schedule import Schedule
from act.errors import InputError


@HOOKS.register_module()
class RateSchedule(Hook):
    """The learning rate as a function of the step: a linear warm-up times a decay.

    If the config has MMEngine's top-level `param_scheduler`, this hook runs that instead.

    Args:
        warmup: A number of steps or, below 1, a fraction of the run.
        epoch_factors: The decay factor of each epoch. By default the decay is a half cosine.
        final: The factor at which the cosine ends.
        warmup_start: The factor of the first step. By default, 1 over the number of warm-up steps.
        restart: Whether the warm-up and the cosine start again after burn-in. Otherwise most of
            the decay precedes the first pseudo-label.
    """

    def __init__(
        self,
        warmup: float,
        epoch_factors: Sequence[float] | None = None,
        final: float = 0.05,
        warmup_start: float | None = None,
        restart: bool = False,
    ) -> None:
        self.restarts_after_burn_in = restart
        self.warmup_start = warmup_start
        self.warmup = warmup
        self.epoch_factors = epoch_factors
        self.final_factor = final

    def compute_factor(self, step: int, schedule: Schedule) -> float:
        """Return the multiplier of the base learning rates at `step`, which counts from 0."""
        warmup_steps = schedule.to_step_count(self.warmup)
        has_restarted = self.restarts_after_burn_in and step >= schedule.burn_in_steps
        start_step = schedule.burn_in_steps if has_restarted else 0
        elapsed_steps = step - start_step
        if elapsed_steps >= warmup_steps:
            warmup_factor = 1.0
        elif self.warmup_start is None:
            warmup_factor = (elapsed_steps + 1) / warmup_steps
        else:
            warmup_progress = elapsed_steps / warmup_steps
            warmup_factor = self.warmup_start + (1 - self.warmup_start) * warmup_progress
        if self.epoch_factors:
            return warmup_factor * self.epoch_factors[step // schedule.epoch_steps]
        cosine = (1 + math.cos(math.pi * elapsed_steps / (schedule.total_steps - start_step))) / 2
        return warmup_factor * (self.final_factor + (1 - self.final_factor) * cosine)

    def before_run(self, runner: Runner) -> None:
        """Record the base learning rates, and validate `epoch_factors`."""
        self._base_rates = [group["lr"] for group in runner.optim_wrapper.optimizer.param_groups]
        self._scheduler_step = 0
        if any(getattr(item, "need_val_args", False) for item in runner.param_schedulers or ()):
            raise InputError(
                "param_scheduler has a scheduler that depends on validation metrics, so a run "
                "could not resume exactly: use one that depends on the step alone"
            )
        if runner.param_schedulers:
            return
        if self.epoch_factors and len(self.epoch_factors) != runner.max_epochs:
            raise InputError(
                f"default_hooks.param_scheduler.epoch_factors has {len(self.epoch_factors)} "
                f"values: give one for each of the {runner.max_epochs} epochs"
            )

    def _advance_schedulers(self, runner: Runner, step: int) -> None:
        """Bring MMEngine's schedulers to `step`. A resumed run replays them from step 0."""
        epoch_steps = get_train_loop(runner).schedule.epoch_steps
        # They count the calls of `OptimWrapper.step`, and warn that the loop makes none.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            for completed_steps in range(self._scheduler_step + 1, step + 1):
                # As in MMEngine, a step's schedulers run before its epoch's.
                for scheduler in sorted(runner.param_schedulers, key=lambda item: item.by_epoch):
                    if not scheduler.by_epoch or completed_steps % epoch_steps == 0:
                        scheduler.step()
        self._scheduler_step = step

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        """Set the learning rates of this step."""
        if runner.param_schedulers:
            self._advance_schedulers(runner, batch_idx)
            return
        factor = self.compute_factor(batch_idx, get_train_loop(runner).schedule)
        groups = runner.optim_wrapper.optimizer.param_groups
        for group, base_rate in zip(groups, self._base_rates, strict=True):
            group["lr"] = base_rate * factor
