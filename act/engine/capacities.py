"""The capacities to which a static training step pads its data-dependent sizes."""

import math
from collections.abc import Sequence

from mmengine.hooks import Hook
from mmengine.runner import Runner

from act.ops.static_shapes import DynamicSize
from act.serialization import ModelFile

_INITIAL_CAPACITIES = {
    DynamicSize.OVERLAPS: 4096,
    DynamicSize.POSITIVES: 512,
    DynamicSize.CANDIDATES: 32,
    DynamicSize.PSEUDO_LABELS: 8,
    DynamicSize.OBJECTS: 16,
    DynamicSize.NEIGHBOURS: 256,
    DynamicSize.NMS_ITERATIONS: 6,
    DynamicSize.MATCHING_ITERATIONS: 4,
}
_HEADROOM = 1.25  # the ratio of a new capacity to the size that caused it
_WINDOW_STEPS = 500
_MAX_UNUSED_RATIO = 3  # of a capacity to the largest size of a window


class Capacities(Hook):
    """The capacity of each `DynamicSize`. It follows the sizes that steps record.

    A capacity grows as soon as it overflows, and shrinks after a window of steps that used little
    of it. Padding affects rounding, so as a hook this stores itself in checkpoints.

    Attributes:
        values: The capacities, indexed by `DynamicSize`.
    """

    def __init__(self) -> None:
        self.values = tuple(_INITIAL_CAPACITIES[kind] for kind in DynamicSize)
        self._window_sizes = [0] * len(DynamicSize)
        self._window_step_count = 0

    def is_overflow(self, sizes: Sequence[int]) -> bool:
        """Return whether any of a step's `sizes` exceeds its capacity."""
        return any(size > capacity for size, capacity in zip(sizes, self.values, strict=True))

    def record_step(self, sizes: Sequence[int]) -> None:
        """Adapt the capacities to a step's `sizes`."""
        self._window_sizes = list(map(max, self._window_sizes, sizes))
        self._window_step_count += 1
        is_window_full = self._window_step_count >= _WINDOW_STEPS
        values = []
        for kind, size, capacity in zip(DynamicSize, self._window_sizes, self.values, strict=True):
            if size > capacity or (is_window_full and capacity > _MAX_UNUSED_RATIO * size):
                capacity = max(math.ceil(_HEADROOM * size), _INITIAL_CAPACITIES[kind])
            values.append(capacity)
        self.values = tuple(values)
        if is_window_full:
            self._window_sizes = [0] * len(DynamicSize)
            self._window_step_count = 0

    def before_save_checkpoint(self, runner: Runner, checkpoint: ModelFile) -> None:
        """Add the capacities and the incomplete window to `checkpoint`."""
        names = [kind.name for kind in DynamicSize]
        checkpoint.metadata["capacities"] = dict(
            values=dict(zip(names, self.values, strict=True)),
            window_sizes=dict(zip(names, self._window_sizes, strict=True)),
            window_step_count=self._window_step_count,
        )

    def after_load_checkpoint(self, runner: Runner, checkpoint: ModelFile) -> None:
        """Restore what `before_save_checkpoint` added. Formats 1 to 4 have no capacities."""
        if stored := checkpoint.metadata.get("capacities"):
            self.values = tuple(stored["values"][kind.name] for kind in DynamicSize)
            self._window_sizes = [stored["window_sizes"][kind.name] for kind in DynamicSize]
            self._window_step_count = stored["window_step_count"]
