"""Data-dependent sizes, which a training step replaces by fixed capacities.

The size of a selection, or a loop's iteration count, is known only on the device. By default the
functions here read it, so the host waits. Within `record_sizes(record, capacities)` they pad to a
capacity instead, and write the true size into `record`. If that exceeds the capacity, the results
are incomplete, and the caller must discard them.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor


class DynamicSize(IntEnum):
    """The kinds of size. Each is an index into a record and into a list of capacities."""

    OVERLAPS = 0  # the box pairs of one `pairwise_iou` whose IoU is computed
    POSITIVES = 1  # the positive positions of a batch
    CANDIDATES = 2  # the teacher's detections in an image, before NMS
    PSEUDO_LABELS = 3  # the same after NMS
    OBJECTS = 4  # the labelled objects of a batch
    NEIGHBOURS = 5  # the pairs of nearby objects of a batch
    NMS_ITERATIONS = 6
    MATCHING_ITERATIONS = 7


_scope: ContextVar[tuple[Tensor | None, Sequence[int] | None]] = ContextVar(
    "size_scope", default=(None, None)
)


@contextmanager
def record_sizes(record: Tensor, capacities: Sequence[int] | None = None) -> Iterator[None]:
    """Raise `record` (len(DynamicSize)) in place to the largest sizes that occur in the block.

    With `capacities`, which are positive, shapes are static and the host never waits for a size.
    """
    token = _scope.set((record, capacities))
    try:
        yield
    finally:
        _scope.reset(token)


def _get_capacity(kind: DynamicSize) -> int | None:
    _, capacities = _scope.get()
    return None if capacities is None else capacities[kind]


def _record_size(kind: DynamicSize, size: Tensor | int) -> None:
    record, _ = _scope.get()
    if record is not None:
        record[int(kind)].clamp_(min=size)


class Selection(NamedTuple):
    """The true entries of a mask in row-major order, followed by any padding entries.

    Attributes:
        flat_indices: (K) indices into the flattened mask. Those of padding are in range too.
        is_valid: (K), false for padding.
        mask_shape: The shape of the mask.
    """

    flat_indices: Tensor
    is_valid: Tensor
    mask_shape: tuple[int, ...]

    def get_indices(self, dimension: int) -> Tensor:
        """Return each entry's index (K) along the non-negative `dimension` of the mask."""
        stride = math.prod(self.mask_shape[dimension + 1 :])
        return self.flat_indices // stride % self.mask_shape[dimension]

    def gather(self, values: Tensor, padding_value: float = 0) -> Tensor:
        """Return the entries (K, ...) of `values` (*mask_shape, ...). Padding has no gradient."""
        rows = values.flatten(0, len(self.mask_shape) - 1).index_select(0, self.flat_indices)
        return rows.masked_fill(~self.is_valid.view(-1, *[1] * (rows.dim() - 1)), padding_value)

    def scatter(self, values: Tensor) -> Tensor:
        """Return a tensor of `mask_shape` with `values` (K) at the true entries, and else 0."""
        result = values.new_zeros(math.prod(self.mask_shape))
        result.index_add_(0, self.flat_indices, values.where(self.is_valid, 0))
        return result.view(self.mask_shape)


def select_true_entries(mask: Tensor, kind: DynamicSize) -> Selection:
    """Select the true entries of `mask`. Their number is a size of `kind`."""
    capacity = _get_capacity(kind)
    if capacity is None or not mask.numel():
        indices = mask.flatten().nonzero()[:, 0]
        _record_size(kind, len(indices))
        return Selection(indices, torch.ones_like(indices, dtype=torch.bool), mask.shape)
    counts = mask.flatten().cumsum(0, dtype=torch.int32 if mask.numel() < 2**31 else torch.int64)
    _record_size(kind, counts[-1])
    ranks = torch.arange(min(capacity, len(counts)), device=mask.device, dtype=counts.dtype)
    is_valid = ranks < counts[-1]
    # Padding entries get distinct indices, as a GPU serialises the writes to one address.
    indices = torch.searchsorted(counts, ranks, right=True).where(is_valid, ranks)
    return Selection(indices, is_valid, mask.shape)


def select_top_scores(
    scores: Tensor, mask: Tensor, kind: DynamicSize, max_count: int | None = None
) -> tuple[Tensor, Tensor]:
    """Select in each row of `scores` (B, N) the entries of `mask` (B, N), highest first.

    Equal scores keep their order.

    Args:
        kind: The kind of size that the largest count of a row is.
        max_count: The number of a row's entries after which the rest is dropped.

    Returns:
        The indices (B, K) into the rows, where K is at least 1, and a mask that is false for
        padding.
    """
    max_count = mask.shape[1] if max_count is None else min(max_count, mask.shape[1])
    count = mask.sum(1).amax().clamp(max=max_count)
    _record_size(kind, count)
    width = min(_get_capacity(kind) or max(int(count), 1), max_count)
    # `topk` would order equal scores differently for each `width`.
    order = scores.masked_fill(~mask, -math.inf).argsort(dim=1, descending=True, stable=True)
    indices = order[:, :width]
    return indices, mask.gather(1, indices)


def find_fixed_point(
    update: Callable[[Tensor], Tensor], state: Tensor, kind: DynamicSize
) -> Tensor:
    """Apply `update` to `state` until it changes nothing. The call count is a size of `kind`."""
    capacity = _get_capacity(kind)
    if capacity is None:
        call_count = 1
        while not torch.equal(state, next_state := update(state)):
            state = next_state
            call_count += 1
        _record_size(kind, call_count)
        return state
    states = [state]
    for _ in range(capacity):
        states.append(update(states[-1]))
    history = torch.stack(states).flatten(1)
    # If the last call still changed the state, this size exceeds the capacity.
    _record_size(kind, 1 + (history[1:] != history[:-1]).any(1).sum())
    return states[-1]
