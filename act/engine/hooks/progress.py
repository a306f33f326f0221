"""The terminal output of a run."""

import time
from collections import defaultdict
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from mmengine.dist import is_main_process
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmrotate.registry import HOOKS
from rich import progress
from rich.console import Console
from rich.table import Column
from torch import Tensor

from act.engine.loops import StepLoop, get_train_loop
from act.engine.schedule import TimeEstimator
from act.runtime.device import should_use_bfloat16

_UPDATE_INTERVAL = 5  # steps
_LINE_COUNT = 20  # for a whole run, without a terminal
_PASS_LINE_SECONDS = 20  # between the lines of a pass, without a terminal
_TEACHER_COST = 1 / 3  # of a forward pass, relative to a forward and a backward pass


def _log_run_summary(loop: StepLoop) -> None:
    context = loop.context
    model, splits = context.model, context.splits
    if loop.unlabelled_start_step is not None:
        mode = (
            f"and, from step {loop.unlabelled_start_step}, {len(splits.unlabelled)} unlabelled ones"
        )
    elif model.teaching is not None:
        mode = "only: there are no unlabelled pairs, so training is supervised"
    else:
        mode = "only (supervised)"
    precision = "bfloat16" if should_use_bfloat16(model.device, model.precision) else "float32"
    context.log_message(f"Training on {len(splits.labelled)} labelled pairs {mode}.")
    context.log_message(
        f"{loop.max_iters} steps on {model.device} in {precision}, into {context.run_directory}"
    )
    if loop.dataset.copy_paste and not loop.dataset.copy_paste.bank:
        context.log_message(
            "TG-CMIA adds nothing: the labelled pairs have no untruncated tail-class instance."
        )


def _build_time_estimator(loop: StepLoop) -> TimeEstimator:
    sampler = loop.dataset.sampler
    unlabelled_ratio = sampler.unlabelled_batch_size / sampler.labelled_batch_size
    cost_ratio = 1 + (1 + _TEACHER_COST) * unlabelled_ratio
    return TimeEstimator(loop.max_iters, loop.unlabelled_start_step, cost_ratio)


def _format_duration(seconds: float | None) -> str:
    return "-:--:--" if seconds is None else str(timedelta(seconds=round(seconds)))


def _format_outputs(outputs: Mapping[str, Tensor]) -> str:
    """Format a step's outputs, with the losses "group/name" summed by group."""
    sums: dict[str, float] = defaultdict(float)
    for name, value in outputs.items():
        if name != "labels":
            sums[name.partition("/")[0]] += float(value)
    return "  ".join(f"{group} {value:.2f}" for group, value in sums.items())


@HOOKS.register_module()
class TerminalProgress(Hook):
    """A progress bar with losses and remaining time. Without a terminal, a line for every 5%."""

    def __init__(self) -> None:
        self._bar = progress.Progress(
            # In a narrow terminal the losses wrap, and the other columns keep their widths.
            progress.MofNCompleteColumn(table_column=Column(no_wrap=True)),
            progress.BarColumn(20, table_column=Column(no_wrap=True)),
            progress.TextColumn("{task.fields[time_left]}", table_column=Column(no_wrap=True)),
            progress.TextColumn("left  {task.description}", markup=False, table_column=Column()),
            console=Console(markup=False, highlight=False, emoji=False, soft_wrap=True),
            refresh_per_second=1,
            transient=True,
        )

    def before_train(self, runner: Runner) -> None:
        """Describe the run, and start the bar."""
        loop = get_train_loop(runner)
        loop.context.print_message = self._bar.console.print
        _log_run_summary(loop)
        self._estimator = _build_time_estimator(loop)
        self._step_start_time: float | None = None  # None if the next step cannot be timed alone
        self._pass_start_time: float | None = None
        self._task = self._bar.add_task(
            "", total=loop.max_iters, completed=loop.iter, time_left=_format_duration(None)
        )
        self._pass_task = self._bar.add_task("", visible=False, time_left="")
        if self._bar.console.is_terminal and is_main_process():
            self._bar.start()

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        """Show the step's losses, every few steps, since reading them waits for the device."""
        now = time.monotonic()
        if self._step_start_time is not None:
            self._estimator.record_step(batch_idx, now - self._step_start_time)
        self._step_start_time = now
        step = batch_idx + 1
        is_line_due = step % max(runner.max_iters // _LINE_COUNT, 1) == 0
        if not (is_main_process() and (is_line_due or step % _UPDATE_INTERVAL == 0)):
            return
        description = _format_outputs(outputs)
        time_left = _format_duration(self._estimator.estimate_seconds(step))
        self._bar.update(self._task, completed=step, description=description, time_left=time_left)
        if is_line_due and not self._bar.console.is_terminal:
            self._bar.console.print(f"{step}/{runner.max_iters}  {time_left} left  {description}")

    def after_pass_iter(self, runner: Runner, title: str, completed: int, total: int) -> None:
        """Show a second bar for a pass over training pairs, or else a line from time to time."""
        now = time.monotonic()
        self._step_start_time = None
        if self._pass_start_time is None or completed == 1:
            self._pass_start_time = self._pass_line_time = now
        pair_seconds = (now - self._pass_start_time) / (completed - 1) if completed > 1 else None
        time_left = _format_duration(pair_seconds and pair_seconds * (total - completed))
        self._bar.update(
            self._pass_task,
            total=total,
            completed=completed,
            description=title,
            visible=True,
            time_left=time_left,
        )
        is_line_due = now - self._pass_line_time >= _PASS_LINE_SECONDS
        if is_line_due and is_main_process() and not self._bar.console.is_terminal:
            self._pass_line_time = now
            self._bar.console.print(f"{title}: {completed}/{total} pairs  {time_left} left")

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        """Remove the bar of a completed pass."""
        if self._pass_start_time is not None:
            self._pass_start_time = None
            self._bar.update(self._pass_task, visible=False)

    def after_val_iter(self, runner: Runner, batch_idx: int, **_: Any) -> None:
        """Show the progress of the validation."""
        pair_count = len(runner.val_loop.dataset)
        self._bar.update(self._task, description=f"validating {batch_idx + 1}/{pair_count}")

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        """Report the epoch's mAP."""
        self._step_start_time = None
        message = f"Epoch {runner.epoch}/{runner.max_epochs}: mAP {metrics['mAP']:.3f}"
        get_train_loop(runner).context.log_message(message)

    def after_run(self, runner: Runner) -> None:
        """Remove the bar."""
        if self._bar.live.is_started:
            self._bar.stop()

    after_failure = after_run
