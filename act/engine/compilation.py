"""What `TrainStep` compiles with `torch.compile`, if `train_cfg.compile` is set."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import nn

from act.models.semi_supervised.act import AlignedConsensusTeaching


def _has_c_compiler() -> bool:
    return any(map(shutil.which, [os.environ.get("CC", "cc"), "gcc", "clang"]))


def should_compile(requested: bool | None, log_message: Callable[[str], None]) -> bool:
    """Return whether compiling is `requested` and possible, and tell the user what to expect."""
    if not requested:
        return False
    if not _has_c_compiler():
        log_message("There is no C compiler, so training runs eagerly. With gcc it can be faster.")
        return False
    log_message("Compiling takes minutes, now and after burn-in: train_cfg.compile=False skips it.")
    return True


def get_compilable_modules(model: AlignedConsensusTeaching) -> list[nn.Module]:
    """Return the modules whose shapes depend only on the images. Losses depend on the boxes."""
    student = model.student
    return [student.backbone, student.fused, *model.modality_branches.values(), model.teacher]


class CompiledForwards:
    """The compiled `forward` methods of a model's modules, kept apart from the eager ones."""

    def __init__(self, model: AlignedConsensusTeaching) -> None:
        self._uses_cuda_graphs = model.device.type == "cuda"
        mode = "reduce-overhead" if self._uses_cuda_graphs else None
        self._forwards = {
            module: torch.compile(module.forward, mode=mode, dynamic=False)
            for module in get_compilable_modules(model)
        }

    @contextmanager
    def enable_for_step(self) -> Iterator[None]:
        """Use the compiled methods within the block. Outside it, the model is unmodified."""
        if self._uses_cuda_graphs:
            torch.compiler.cudagraph_mark_step_begin()
        for module, forward in self._forwards.items():
            module.forward = forward  # an instance attribute, which shadows the eager method
        try:
            yield
        finally:
            for module in self._forwards:
                del module.forward
