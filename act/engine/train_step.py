"""One optimizer step: device transfer, batch augmentation, forward, backward, finiteness check."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import torch
from mmengine.dist import all_reduce, get_world_size
from mmengine.optim import OptimWrapper
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import get_total_norm

from act.engine.capacities import Capacities
from act.engine.compilation import CompiledForwards
from act.engine.cuda_graphs import StepGraphs
from act.engine.optimizer import can_skip_on_device, update_weights
from act.models.head import sum_losses
from act.models.semi_supervised.act import AlignedConsensusTeaching
from act.ops.static_shapes import DynamicSize, record_sizes
from act.ops.torch_internals import clone_tensors
from act.runtime.device import enable_autocast
from act.runtime.distributed import all_reduce_mean
from act.structures.batch import TrainingBatch
from act.transforms.batch import BatchAugmentation

type StepOutputs = dict[str, Tensor]  # "loss", its terms as "group/name", and statistics


class NonFiniteError(FloatingPointError):
    """A skipped step. `losses` has this process's non-finite loss names, by micro-batch index."""

    def __init__(self, losses: dict[int, list[str]]) -> None:
        super().__init__(f"a loss or a gradient is not finite: {losses}")
        self.losses = losses


def _find_non_finite_losses(outputs: Sequence[StepOutputs]) -> dict[int, list[str]]:
    return {
        index: names
        for index, values in enumerate(outputs)
        if (names := [name for name in values if "/" in name and not values[name].isfinite()])
    }


class _Attempt(NamedTuple):
    """The result of running a step once. It changed no state unless it is finite and complete."""

    means: StepOutputs
    outputs: list[StepOutputs]  # of each micro-batch
    sizes: list[int]  # indexed by `DynamicSize`
    is_finite: bool


class TrainStep:
    """Updates the weights by the mean gradient of a step's batches, over all processes.

    Shapes are static, and the host waits for the device once, at the end of the step. If a size
    overflowed its capacity, the step changes nothing, and is repeated with exact sizes.

    Args:
        model, optim_wrapper: What is trained. Of the wrapper, only its optimizer and its gradient
            clipping are used.
        augmentation: The transforms of each batch on the device.
        capacities: The run's capacities, which each step adapts.
        compile: Whether the networks are compiled.
        capture: Whether the forward and backward passes are captured as CUDA graphs.
        find_unused_parameters: See `DistributedDataParallel`.
        log_message: Reports that compiling or capturing failed. All later steps then run eagerly.
    """

    def __init__(
        self,
        model: AlignedConsensusTeaching,
        optim_wrapper: OptimWrapper,
        augmentation: BatchAugmentation | None = None,
        capacities: Capacities | None = None,
        compile: bool = False,
        capture: bool = False,
        find_unused_parameters: bool = False,
        log_message: Callable[[str], None] = print,
    ) -> None:
        self.model = model
        self.optim_wrapper = optim_wrapper
        self.augmentation = augmentation or BatchAugmentation()
        self.capacities = capacities or Capacities()
        self.log_message = log_message
        self.compiled_forwards = CompiledForwards(model) if compile else None
        self.graphs = StepGraphs(model.parameters()) if capture else None
        self.parallel_model = None
        if get_world_size() > 1:
            self.parallel_model = DistributedDataParallel(
                model, broadcast_buffers=False, find_unused_parameters=find_unused_parameters
            )
        self._sizes = torch.zeros(len(DynamicSize), dtype=torch.int64, device=model.device)
        self._buffer_owners = [
            module for module in model.modules() if list(module.buffers(recurse=False))
        ]

    def __call__(self, batches: TrainingBatch | list[TrainingBatch]) -> StepOutputs:
        """Run one step on `batches`. Afterwards all processes have the same weights and buffers.

        Returns:
            The mean of each loss and statistic, as a scalar on the device.

        Raises:
            NonFiniteError: On every process, if any has a loss, gradient or buffer that is not
                finite. The weights, the buffers and the optimizer's state are then unchanged.
        """
        batches = batches if isinstance(batches, list) else [batches]
        batches = [self.augmentation(batch.to(self.model.device)) for batch in batches]
        capacities = self.capacities.values
        attempt = self._attempt_with_fallback(batches, capacities)
        if self.capacities.is_overflow(attempt.sizes):
            self.release_graphs()
            attempt = self._attempt_with_fallback(batches, None)
        self.capacities.record_step(attempt.sizes)
        if self.capacities.values != capacities:
            self.release_graphs()
        if not attempt.is_finite:
            raise NonFiniteError(_find_non_finite_losses(attempt.outputs))
        return attempt.means

    def release_graphs(self) -> None:
        """Free the memory of the CUDA graphs. Later steps are captured again."""
        if self.graphs:
            self.graphs.release()

    def _attempt_with_fallback(
        self, batches: list[TrainingBatch], capacities: Sequence[int] | None
    ) -> _Attempt:
        compiled = self.compiled_forwards
        if compiled or self.graphs:
            try:
                with compiled.enable_for_step() if compiled else nullcontext():
                    return self._attempt_step(batches, capacities)
            except Exception as error:
                # These errors have no common base. Any other recurs in the eager step.
                self.release_graphs()
                self.compiled_forwards = self.graphs = None
                action = "compiled" if compiled else "captured as a CUDA graph"
                reason = str(error).partition("\n")[0]
                self.log_message(f"A step cannot be {action}, so steps run eagerly: {reason:.200}")
        return self._attempt_step(batches, capacities)

    def _attempt_step(
        self, batches: list[TrainingBatch], capacities: Sequence[int] | None
    ) -> _Attempt:
        """Run a step with sizes that are padded to `capacities`, or exact if that is None."""
        # A forward pass may update these, as it does BatchNorm's statistics and batch count.
        modules = (module for module in self._buffer_owners if module.training)
        buffers = [buffer for module in modules for buffer in module.buffers(recurse=False)]
        previous_values = clone_tensors(buffers)
        is_applied = False
        try:
            outputs = self._accumulate_gradients(batches, capacities)
            first, *others = outputs
            means = {
                name: sum((other[name] for other in others), value) / len(outputs)
                for name, value in first.items()
            }
            status = self._compute_status(means, buffers, capacities)
            is_enqueued = can_skip_on_device(self.optim_wrapper.optimizer)
            if is_enqueued:
                update_weights(self.optim_wrapper, skip_flag=status[0])
            is_rejected, is_non_finite, *sizes = status.tolist()  # the host waits here
            if not (is_rejected or is_enqueued):
                update_weights(self.optim_wrapper)
            is_applied = not is_rejected
        finally:
            # A graph adds to the gradient tensors that existed when it was captured.
            self.optim_wrapper.zero_grad(set_to_none=self.graphs is None)
            if not is_applied:
                for buffer, value in zip(buffers, previous_values, strict=True):
                    buffer.detach().copy_(value)
        return _Attempt(means, outputs, sizes, not is_non_finite)

    def _accumulate_gradients(
        self, batches: list[TrainingBatch], capacities: Sequence[int] | None
    ) -> list[StepOutputs]:
        backpropagate: Callable[[TrainingBatch], StepOutputs]
        backpropagate = partial(self._backpropagate, loss_scale=1 / len(batches))
        if self.graphs and capacities:
            backpropagate = partial(self.graphs.run_pass, backpropagate, (len(batches), capacities))
        *leading_batches, last_batch = batches
        with record_sizes(self._sizes.zero_(), capacities):
            with self.parallel_model.no_sync() if self.parallel_model else nullcontext():
                outputs = list(map(backpropagate, leading_batches))
            return [*outputs, backpropagate(last_batch)]

    def _backpropagate(self, batch: TrainingBatch, loss_scale: float) -> StepOutputs:
        with enable_autocast(self.model.device, self.model.precision):
            losses, statistics = (self.parallel_model or self.model)(batch)
        loss = sum_losses(losses)
        (loss * loss_scale).backward()
        values = {"loss": loss, **losses, **statistics}
        return {name: value.detach() for name, value in values.items()}

    def _compute_status(
        self, means: StepOutputs, buffers: list[Tensor], capacities: Sequence[int] | None
    ) -> Tensor:
        """Average `means` and `buffers` over the processes, in place, and check the step.

        Returns:
            Integers that are equal on all processes: whether the update must be skipped, whether
            a value is not finite, and then the largest size of each `DynamicSize`.
        """
        buffers = [buffer for buffer in buffers if buffer.is_floating_point()]
        all_reduce_mean([*buffers, *means.values()])
        all_reduce(self._sizes, op="max")
        groups = self.optim_wrapper.optimizer.param_groups
        gradients = [p.grad for group in groups for p in group["params"] if p.grad is not None]
        norm = get_total_norm([*gradients, *buffers], foreach=True)
        is_non_finite = ~(means["loss"].isfinite() & norm.isfinite())
        overflows = [self._sizes[kind] > capacity for kind, capacity in enumerate(capacities or ())]
        is_rejected = torch.stack([is_non_finite, *overflows]).any()
        return torch.cat([torch.stack([is_rejected, is_non_finite]), self._sizes])
