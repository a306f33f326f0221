"""The teacher's exponential moving average (EMA)."""

from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmrotate.registry import HOOKS

from act.engine.loops import get_train_loop
from act.models.semi_supervised.cmc_mt import get_ema_tensors, update_ema


@HOOKS.register_module()
class TeacherAverage(Hook):
    """The EMA hook. Both arguments are numbers of steps or, below 1, fractions of the run.

    Args:
        horizon: The momentum is 1 − 1 / `horizon`.
        start: Until then the teacher is a copy of the student. By default the end of burn-in.
    """

    priority = "HIGH"

    def __init__(self, horizon: float = 1000, start: float | None = None) -> None:
        self.horizon = horizon
        self.start = start

    def before_train(self, runner: Runner) -> None:
        """Collect the tensors, and convert the lengths to steps."""
        loop = get_train_loop(runner)
        schedule = loop.schedule
        self._teacher_tensors = get_ema_tensors(loop.context.model.teacher)
        self._student_tensors = get_ema_tensors(loop.context.model.student)
        self._start_step = schedule.to_step_count(
            schedule.burn_in if self.start is None else self.start
        )
        self._momentum = 1 - 1 / max(schedule.to_step_count(self.horizon), 1)

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        """Update the teacher, unless the step was skipped."""
        if outputs:
            momentum = 0.0 if batch_idx < self._start_step else self._momentum
            update_ema(self._teacher_tensors, self._student_tensors, momentum)
