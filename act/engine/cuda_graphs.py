"""Capturing the forward and backward pass of a static training step as CUDA graphs."""

import gc
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from act.structures.batch import TrainingBatch, iter_tensors, map_tensors

_KNOWN_PACKAGES = ("act", "mmcv", "mmdet", "mmengine", "mmrotate", "timm", "torch", "torchvision")
_MAX_SIGNATURE_COUNT = 64  # a random resize would otherwise capture without end

type BackwardPass = Callable[[TrainingBatch], dict[str, Tensor]]


def should_capture(
    requested: bool | None, components: Iterable[object], log_message: Callable[[str], None]
) -> bool:
    """Decide whether to capture steps: as `requested` or, if that is None, without custom code.

    A graph replays kernels and runs no Python. It would silently ignore a loss weight that a hook
    changes, or a branch that a module takes at random.

    Args:
        components: The model's modules and the run's hooks.
    """
    if requested is not None:
        return requested
    for component_type in map(type, components):
        if component_type.__module__.partition(".")[0] not in _KNOWN_PACKAGES:
            log_message(
                f"Steps are not captured as CUDA graphs, because {component_type.__name__} is "
                "custom code. If it changes no Python value of the model from step to step, "
                "train_cfg.cuda_graphs=True is faster."
            )
            return False
    return True


@contextmanager
def forbid_synchronisation() -> Iterator[None]:
    """Make every operator in the block raise if it would make the host wait for a GPU."""
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # torch calls this mode a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(previous_mode)


class _CapturedPass(NamedTuple):
    """A graph, and the tensors at the addresses that it reads and writes."""

    graph: torch.cuda.CUDAGraph
    batch: TrainingBatch
    outputs: dict[str, Tensor]
    gradients: list[Tensor | None]


class StepGraphs:
    """One CUDA graph for each signature: the shapes of a batch, and the settings of its pass.

    A graph adds to the gradients of `parameters`, so replaying several accumulates them. The
    graphs share one memory pool, which is safe because no result stays in it after a pass.

    Attributes:
        replay_count: The number of passes that a graph has run.
    """

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self.replay_count = 0
        self._parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self._stream = torch.cuda.Stream()
        self.release()

    def release(self) -> None:
        """Delete all graphs, which frees their memory."""
        self._passes: dict[Hashable, _CapturedPass | None] = {}
        self._pool = torch.cuda.graph_pool_handle()

    def run_pass(
        self, function: BackwardPass, settings: Hashable, batch: TrainingBatch
    ) -> dict[str, Tensor]:
        """Return `function(batch)`: eagerly for a new signature, and from then on by its graph.

        Args:
            settings: Every Python value besides `batch` that `function` depends on.

        Raises:
            RuntimeError: If `function` cannot be captured.
        """
        signature = settings, map_tensors(lambda tensor: (tensor.shape, tensor.dtype), batch)
        if signature not in self._passes:
            if len(self._passes) < _MAX_SIGNATURE_COUNT:
                self._passes[signature] = None
            # This initialises the libraries and allocates the gradients. It also finds the
            # operators that would abort a capture, from which torch does not fully recover.
            with self._use_capture_stream(), forbid_synchronisation():
                return function(batch)
        captured = self._passes[signature] or self._capture_pass(function, batch)
        self._passes[signature] = captured
        for target, source in zip(iter_tensors(captured.batch), iter_tensors(batch), strict=True):
            target.copy_(source)
        captured.graph.replay()
        self.replay_count += 1
        for parameter, gradient in zip(self._parameters, captured.gradients, strict=True):
            if parameter.grad is None:  # as after a hook's `zero_grad`
                parameter.grad = gradient
        return {name: value.clone() for name, value in captured.outputs.items()}

    @contextmanager
    def _use_capture_stream(self) -> Iterator[None]:
        main_stream = torch.cuda.current_stream()
        self._stream.wait_stream(main_stream)
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            main_stream.wait_stream(self._stream)

    def _capture_pass(self, function: BackwardPass, batch: TrainingBatch) -> _CapturedPass:
        """Record the kernels of `function`. None of them runs."""
        batch = map_tensors(torch.clone, batch)
        graph = torch.cuda.CUDAGraph()
        gc.collect()  # collecting another graph during the capture would abort it
        # With "thread_local", the data loader's thread may pin memory meanwhile.
        capture = torch.cuda.graph(graph, self._pool, self._stream, "thread_local")
        try:
            with self._use_capture_stream(), capture:
                outputs = function(batch)
        except RuntimeError:
            # An aborted capture leaves the generator in a state that eager operators refuse.
            generator = torch.cuda.default_generators[torch.cuda.current_device()]
            generator.graphsafe_set_state(generator.clone_state())
            raise
        return _CapturedPass(graph, batch, outputs, [p.grad for p in self._parameters])
