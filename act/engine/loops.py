"""The training loop and the validation loop. Both run under any MMEngine `Runner`."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, nullcontext
from functools import cached_property
from typing import Any

import torch
from mmengine.dist import barrier, get_rank, get_world_size, is_main_process
from mmengine.optim import OptimWrapper
from mmengine.runner import BaseLoop, Runner
from mmrotate.registry import DATASETS, LOOPS

from act.datasets.build import DataSplits
from act.datasets.evaluation import ScoringPairs
from act.datasets.sampler import BatchKey
from act.datasets.training import TrainingBatches
from act.engine.capacities import Capacities
from act.engine.checkpoint import initialise_run, save_checkpoint
from act.engine.compilation import should_compile
from act.engine.context import TrainingContext
from act.engine.cuda_graphs import should_capture
from act.engine.data_loader import get_loader_settings, load_batches, upload_dataset
from act.engine.monitors import NonFiniteMonitor, PseudoLabelMonitor
from act.engine.optimizer import get_micro_batch_count
from act.engine.random_state import preserve_random_state
from act.engine.schedule import Schedule, count_pass_steps
from act.engine.signals import ShutdownHandler
from act.engine.train_step import NonFiniteError, TrainStep
from act.errors import InputError, TrainingInterrupted
from act.evaluation.evaluate import evaluate_detections, predict_dataset
from act.models.semi_supervised.offline_labels import OfflineLabels
from act.ops.roi_crop import DEFAULT_CROP_SIZE
from act.runtime.filesystem import is_locked, lock_directory
from act.structures import Pair
from act.structures.batch import Detections, TrainingBatch
from act.transforms.batch import BatchAugmentation
from act.transforms.windows import ResidentImages


@LOOPS.register_module()
class StepLoop(BaseLoop):
    """The training loop. Epochs and burn-in derive from the step, so a run resumes at any step.

    A step is one optimizer update, whatever the number of batches and processes. Hooks have three
    stages beyond MMEngine's:

    - `after_burn_in`, before the first step with unlabelled pairs;
    - `after_pass_iter`, after each pair of `predict_training_pairs`;
    - `after_failure`, when an error or a signal ends the run.

    `context.sampling_state` may change in `after_burn_in`, and in a callback of `schedule_call`.

    Args:
        runner: The runner.
        dataloader: The config section `train_dataloader`.
        epochs: The number of epochs. Each ends with a validation and a checkpoint.
        burn_in: The number of supervised steps or, below 1, their fraction of the run.
        epoch_steps: By default one pass over the unlabelled pairs, whether or not they are used,
            or over the labelled ones if there are no others.
        compile: Whether the networks run through `torch.compile`, instead of `cuda_graphs`.
        count_labelled: Whether the default epoch is always one pass over the labelled pairs.
        minutes: The maximum interval between two checkpoints.
        older: The number of earlier checkpoints that are kept beside the last.
        batch_transforms: See `BatchAugmentation`.
        cuda_graphs: See `should_capture`.
    """

    def __init__(
        self,
        runner: Runner,
        dataloader: dict[str, Any],
        epochs: int,
        burn_in: float,
        epoch_steps: int | None = None,
        compile: bool | None = None,
        count_labelled: bool = False,
        minutes: float = 10,
        older: int = 0,
        batch_transforms: dict[str, Any] | None = None,
        cuda_graphs: bool | None = None,
    ) -> None:
        self.context = context = TrainingContext(runner)
        self.micro_batch_count = get_micro_batch_count(context.config)
        self._callbacks_by_step: dict[int, list[Callable[[], None]]] = {}
        self.augmentation = BatchAugmentation(batch_transforms)
        self._dataset_config = dataloader["dataset"]
        self._loader_settings = get_loader_settings(
            context.model.device, dataloader.get("num_workers")
        )
        self._epoch_count = epochs
        self._burn_in = burn_in
        self._requested_epoch_steps = epoch_steps
        self._is_epoch_of_labelled_pairs = count_labelled
        self._compile = compile
        self._cuda_graphs = cuda_graphs
        self._capacities = Capacities()
        runner.register_hook(self._capacities)
        self._checkpoint_interval_seconds = 60 * minutes
        self._older_checkpoint_count = older
        self._non_finite_monitor = NonFiniteMonitor(context.log_message)
        self._pseudo_label_monitor = PseudoLabelMonitor(context.log_message)

        self.schedule = self.build_schedule(context.splits)
        self.unlabelled_start_step = self._resolve_unlabelled_start_step()
        self.dataset = self._build_dataset(runner.seed)
        # MMEngine's schedulers take the steps of an epoch from the length of this loader.
        super().__init__(runner, range(self.schedule.epoch_steps))

    # MMEngine's runner reads these four.
    @property
    def iter(self) -> int:
        """The number of completed steps."""
        return self.context.step

    @property
    def max_iters(self) -> int:
        """The number of steps of the run."""
        return self.schedule.total_steps

    @property
    def epoch(self) -> int:
        """The number of completed epochs."""
        return self.iter // self.schedule.epoch_steps

    @property
    def max_epochs(self) -> int:
        """The number of epochs of the run."""
        return self.schedule.epoch_count

    @cached_property
    def resident_images(self) -> ResidentImages | None:
        """The training images, if they stay on the device. The first access uploads them."""
        return upload_dataset(self.dataset, self.context.model.device)

    def build_schedule(self, splits: DataSplits) -> Schedule:
        """Return the schedule that this loop's config gives for the pairs of `splits`."""
        epoch_steps = self._requested_epoch_steps
        if epoch_steps is None:
            epoch_steps = count_pass_steps(
                self._dataset_config,
                len(splits.labelled),
                0 if self._is_epoch_of_labelled_pairs else len(splits.unlabelled),
                get_world_size() * self.micro_batch_count,
            )
        return Schedule(self._epoch_count, epoch_steps, self._burn_in)

    def schedule_call(
        self, callback: Callable[[], None], milestones: Iterable[float], min_step: int = 0
    ) -> None:
        """Call `callback` before each step of `milestones` from `min_step` on.

        A milestone is a number of steps or, below 1, a fraction of the run.
        """
        for step in set(map(self.schedule.to_step_count, milestones)):
            if step >= min_step:
                self._callbacks_by_step.setdefault(step, []).append(callback)

    def build_train_step(self, optim_wrapper: OptimWrapper) -> TrainStep:
        """Return the function that runs each step of this loop."""
        context = self.context
        model, log_message = context.model, context.log_message
        compile = capture = False
        # If one process fell back to eager steps, the others would wait for it forever.
        if get_world_size() == 1:
            # The gradients of the compiler's own CUDA graphs cannot be accumulated.
            compile = self.micro_batch_count == 1 and should_compile(self._compile, log_message)
            if not compile and model.device.type == "cuda":
                components = [*model.modules(), *self.runner.hooks]
                capture = should_capture(self._cuda_graphs, components, log_message)
        return TrainStep(
            model,
            optim_wrapper,
            self.augmentation,
            self._capacities,
            compile=compile,
            capture=capture,
            find_unused_parameters=context.config.get("find_unused_parameters", False),
            log_message=log_message,
        )

    def run(self) -> torch.nn.Module:
        """Train until the last epoch is validated, from the checkpoint if the run resumes."""
        context = self.context
        must_lock = is_main_process() and not is_locked(context.run_directory)
        with (
            lock_directory(context.run_directory) if must_lock else nullcontext(),
            preserve_random_state(),
            ShutdownHandler() as shutdown,
        ):
            try:
                initialise_run(self.runner, context)
                context.model.train()
                self.runner.call_hook("before_train")
                self._run_epochs(self.build_train_step(self.runner.optim_wrapper), shutdown)
            except BaseException:
                self.runner.call_hook("after_failure")
                raise
        self.runner.call_hook("after_train")
        return context.model

    def _resolve_unlabelled_start_step(self) -> int | None:
        if self.context.model.teaching is None or not self.context.splits.unlabelled:
            return None
        burn_in_steps = self.schedule.burn_in_steps
        if burn_in_steps >= self.max_iters:
            raise InputError(
                f"the run's {self.max_iters} steps would end within its burn-in of "
                f"{burn_in_steps}: train for longer, or lower train_cfg.burn_in"
            )
        return burn_in_steps

    def _build_dataset(self, seed: int) -> TrainingBatches:
        context = self.context
        student = context.model.student
        arguments = dict(
            source=context.source,
            labelled=context.splits.labelled,
            unlabelled=context.splits.unlabelled,
            seed=seed,
            roi_modalities=student.backbone.modalities if student.closeups else (),
            roi_size=student.closeups.crop_size if student.closeups else DEFAULT_CROP_SIZE,
            proposals_are_targets=isinstance(context.model.teaching, OfflineLabels),
            state=context.sampling_state,
            unlabelled_start_step=self.unlabelled_start_step,
            rank=get_rank(),
            world_size=get_world_size(),
            micro_batch_count=self.micro_batch_count,
        )
        return DATASETS.build(self._dataset_config, default_args=arguments)

    def _run_epochs(self, train_step: TrainStep, shutdown: ShutdownHandler) -> None:
        """Run the steps in segments, which end wherever validation or a hook stage is due."""
        epoch_steps = self.schedule.epoch_steps
        while self.context.validated_step < self.max_iters:
            if self.iter % epoch_steps == 0:
                if self.context.validated_step < self.iter:
                    self._finish_epoch()
                    continue
                self.runner.call_hook("before_train_epoch")
            for callback in self._callbacks_by_step.get(self.iter, ()):
                callback()
            if self.iter == self.unlabelled_start_step:
                self.runner.call_hook("after_burn_in")
            epoch_end = (self.epoch + 1) * epoch_steps
            boundaries = epoch_end, self.unlabelled_start_step or 0, *self._callbacks_by_step
            end_step = min(step for step in boundaries if step > self.iter)
            self._run_segment(end_step, train_step, shutdown)
            train_step.release_graphs()  # validation and hooks need the memory

    def _finish_epoch(self) -> None:
        self._pseudo_label_monitor.check_window()
        self.runner.val_loop.run()
        self.context.validated_step = self.iter
        self.runner.call_hook("after_train_epoch")
        save_checkpoint(self.runner, self.context, self._older_checkpoint_count)

    def _run_segment(self, end_step: int, train_step: TrainStep, shutdown: ShutdownHandler) -> None:
        """Run the steps before `end_step`, then save, so a signal may interrupt what follows."""
        save_time = time.monotonic()
        steps, device = range(self.iter, end_step), self.context.model.device
        loader = load_batches(
            self.dataset, steps, self._loader_settings, device, self.resident_images
        )
        shutdown.is_deferring = True
        with closing(loader):
            for batches in loader:
                self._run_step(train_step, batches)
                signal_number, is_save_due = self._poll_stop_conditions(shutdown, save_time)
                if signal_number or is_save_due or self.iter == end_step:
                    save_checkpoint(self.runner, self.context, self._older_checkpoint_count)
                    save_time = time.monotonic()
                if signal_number:
                    barrier()  # a launcher kills all processes once one has exited
                    raise TrainingInterrupted(signal_number)
        shutdown.is_deferring = False
        if shutdown.signal_number:
            raise TrainingInterrupted(shutdown.signal_number)

    def _poll_stop_conditions(
        self, shutdown: ShutdownHandler, save_time: float
    ) -> tuple[int, bool]:
        """Return the pending signal and whether a checkpoint is due, equal on all processes."""
        is_save_due = time.monotonic() - save_time >= self._checkpoint_interval_seconds
        if get_world_size() == 1:
            return shutdown.signal_number, is_save_due
        # A signal may have reached only one process so far.
        flags = torch.tensor(
            [shutdown.signal_number, is_save_due], device=self.context.model.device
        )
        torch.distributed.all_reduce(flags, torch.distributed.ReduceOp.MAX)
        return int(flags[0]), bool(flags[1])

    def _run_step(self, train_step: TrainStep, batches: list[TrainingBatch]) -> None:
        step = self.iter
        self.runner.call_hook("before_train_iter", batch_idx=step, data_batch=batches[0])
        # Dropout and batch transforms are then functions of the seed, the step and the rank.
        torch.manual_seed(self.runner.seed * 2**32 + step * get_world_size() + get_rank())
        try:
            outputs = train_step(batches)
        except NonFiniteError as error:
            keys = [BatchKey(step, index) for index in range(len(batches))]
            stems = [self.dataset.list_stems(key) for key in keys]
            self._non_finite_monitor.record_skip(step, error, stems)
            outputs = {}
        else:
            self._non_finite_monitor.reset_count()
            self._pseudo_label_monitor.record_step(outputs)
        self.runner.call_hook(
            "after_train_iter", batch_idx=step, data_batch=batches[0], outputs=outputs
        )
        self.context.step += 1


def get_train_loop(runner: Runner) -> StepLoop:
    """Return the training loop of `runner`, through which hooks reach the run's state."""
    return runner.train_loop


@LOOPS.register_module()
class ScoringLoop(BaseLoop):
    """The validation loop: it evaluates the teacher's fused detector.

    Args:
        runner: The runner, whose training loop is a `StepLoop`.
        dataloader: The config section `val_dataloader`.
        evaluator: The config section `val_evaluator`.
    """

    def __init__(self, runner: Runner, dataloader: dict[str, Any], evaluator: Any) -> None:
        self.context = get_train_loop(runner).context
        self.dataset: ScoringPairs = DATASETS.build(
            dict(dataloader["dataset"], source=self.context.source)
        )
        super().__init__(runner, self.dataset)
        self.evaluator = runner.build_evaluator(evaluator)

    def run(self) -> dict[str, Any]:
        """Return the metrics, and store the score threshold with the best F1 in the context."""
        self.runner.call_hook("before_val")
        self.runner.call_hook("before_val_epoch")
        metrics = evaluate_detections(self._predict_pairs(), self.dataset, self.evaluator)
        self.context.score_threshold = metrics.get("best_f1", {}).get("threshold")
        self.runner.call_hook("after_val_epoch", metrics=metrics)
        self.runner.call_hook("after_val")
        return metrics

    def _predict_pairs(self) -> Iterator[tuple[Pair, Detections]]:
        results = predict_dataset(self.dataset, self.context.build_predictor())
        for index, result in enumerate(results):
            yield result
            self.runner.call_hook("after_val_iter", batch_idx=index)
