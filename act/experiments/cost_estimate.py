"""Estimating a run's time and disk space on this machine, by timing a few of its steps."""

import contextlib
import copy
import io
import tempfile
import time
from collections.abc import Callable
from typing import NamedTuple

from mmengine.config import Config
from mmengine.optim import OptimWrapper

from act.datasets.build import DataSplits
from act.datasets.source import PairSource
from act.engine.hooks.crop_proposals import ScoutUnlabelled
from act.engine.loops import StepLoop, get_train_loop
from act.engine.runner import ActRunner
from act.models.semi_supervised.act import AlignedConsensusTeaching
from act.priors.prior_file import get_vlm_prior_config

_SAMPLE_PAIR_COUNT = 8  # labelled pairs
_VISUALIZATION_AND_LOG_BYTES = 2e7


class Cost(NamedTuple):
    """The duration of a run, and the size of its directory."""

    hours: float
    gigabytes: float


def _measure_seconds(function: Callable[[], object]) -> float:
    """Return the shorter duration of two calls, after one warm-up call."""
    durations = []
    for _ in range(3):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return min(durations[1:])


def _measure_step_seconds(loop: StepLoop, optim_wrapper: OptimWrapper, step: int) -> float:
    model = loop.context.model
    # On a GPU, workers load batches while the model runs.
    preloaded_batch = None if model.device.type == "cpu" else loop.dataset[step]
    train_step = loop.build_train_step(optim_wrapper)

    def run_step() -> None:
        train_step(preloaded_batch or loop.dataset[step])

    return loop.micro_batch_count * _measure_seconds(run_step)


def _estimate_seconds(runner: ActRunner, optim_wrapper: OptimWrapper, splits: DataSplits) -> float:
    loop = get_train_loop(runner)
    schedule = loop.build_schedule(splits)
    supervised_steps = schedule.total_steps
    predicted_pair_count = schedule.epoch_count * len(splits.evaluation)
    if loop.unlabelled_start_step is not None:
        supervised_steps = schedule.burn_in_steps
        for hook in runner.hooks:
            if isinstance(hook, ScoutUnlabelled):
                pass_count = 1 + len(hook.milestones)
                predicted_pair_count += pass_count * min(
                    len(splits.unlabelled), hook.max_pair_count
                )

    seconds = 0.0
    if supervised_steps:
        seconds += supervised_steps * _measure_step_seconds(loop, optim_wrapper, 0)
    if remaining_steps := schedule.total_steps - supervised_steps:
        seconds += remaining_steps * _measure_step_seconds(loop, optim_wrapper, loop.max_iters)
    predictor = loop.context.build_predictor()
    images = loop.context.source.images(splits.evaluation[0])
    pair_seconds = _measure_seconds(lambda: predictor.predict_pair(*images))
    return seconds + predicted_pair_count * pair_seconds


def _estimate_bytes(model: AlignedConsensusTeaching, optim_wrapper: OptimWrapper) -> float:
    """Return the size of a checkpoint, the last and the best model, and all smaller files."""
    states = optim_wrapper.optimizer.state.values()
    optimizer_bytes = sum(tensor.nbytes for state in states for tensor in state.values())
    weight_bytes = sum(tensor.nbytes for tensor in model.state_dict().values())
    teacher_bytes = sum(tensor.nbytes for tensor in model.teacher.state_dict().values())
    return optimizer_bytes + weight_bytes + 2 * teacher_bytes + _VISUALIZATION_AND_LOG_BYTES


def estimate_cost(config: Config, source: PairSource, splits: DataSplits) -> Cost:
    """Estimate the cost of training `config`, without scene prior generation and compilation.

    The timed steps have random weights, so that nothing is downloaded.
    """
    config = copy.deepcopy(config)
    config.load_from = None
    config.train_cfg.compile = False
    if get_vlm_prior_config(config) is not None:
        config.train_dataloader.dataset.prior = dict(type="PixelPrior")
    sample_splits = splits._replace(labelled=splits.labelled[:_SAMPLE_PAIR_COUNT])
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as run_directory,
        contextlib.redirect_stdout(io.StringIO()),
    ):
        config.work_dir = run_directory
        runner = ActRunner.from_cfg(config, (source, sample_splits))
        model = get_train_loop(runner).context.model.train()
        optim_wrapper = runner.build_optim_wrapper(runner.optim_wrapper)
        seconds = _estimate_seconds(runner, optim_wrapper, splits)
    return Cost(seconds / 3600, _estimate_bytes(model, optim_wrapper) / 1e9)
