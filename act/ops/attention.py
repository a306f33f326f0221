"""Softmax attention whose memory is linear in the number of queries."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from act.ops.torch_internals import backpropagate_softmax_

_MAX_SCORES_PER_SLICE = 2**21  # so that they stay in the CPU's cache


def _iter_weight_slices(query: Tensor, key: Tensor) -> Iterator[tuple[int, slice, Tensor, Tensor]]:
    """Yield a head's index, a slice of its queries, their softmax weights, and a scratch tensor.

    The scratch tensor has the weights' shape. All slices reuse one buffer, because hundreds of
    large allocations would fragment the heap.
    """
    head_count, query_count, _ = query.shape
    key_count = key.shape[1]
    slice_length = max(_MAX_SCORES_PER_SLICE // key_count, 1)
    buffers = query.new_empty(2, min(slice_length, query_count), key_count)
    for head in range(head_count):
        for start in range(0, query_count, slice_length):
            rows = slice(start, start + slice_length)
            scores, weights = buffers[:, : query_count - start]
            torch.mm(query[head, rows], key[head].T, out=scores)
            torch.softmax(scores, 1, out=weights)
            yield head, rows, weights, scores


class _SlicedAttention(torch.autograd.Function):
    """Unscaled attention on (heads, N, D). The backward pass recomputes the softmax weights."""

    @staticmethod
    def forward(context: Any, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Return softmax(query · keyᵀ) · value."""
        context.save_for_backward(query, key, value)
        output = torch.empty_like(query)
        for head, rows, weights, _ in _iter_weight_slices(query, key):
            torch.mm(weights, value[head], out=output[head, rows])
        return output

    @staticmethod
    def backward(context: Any, output_gradient: Tensor) -> tuple[Tensor, ...]:
        """Return the gradients of `query`, `key` and `value`."""
        query, key, value = context.saved_tensors
        output_gradient = output_gradient.contiguous()
        query_gradient = torch.empty_like(query)
        # These two are sums over the slices, so they accumulate in float32.
        key_gradient, value_gradient = torch.zeros(2, *key.mT.shape)
        for head, rows, weights, score_gradient in _iter_weight_slices(query, key):
            slice_gradient = output_gradient[head, rows]
            torch.mm(slice_gradient, value[head].T, out=score_gradient)
            backpropagate_softmax_(score_gradient, weights)
            torch.mm(score_gradient, key[head], out=query_gradient[head, rows])
            key_gradient[head] += query[head, rows].T @ score_gradient
            value_gradient[head] += slice_gradient.T @ weights
        return query_gradient, key_gradient.mT.to(key.dtype), value_gradient.mT.to(key.dtype)


def attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Compute scaled dot-product attention.

    This calls torch's fused kernel, except for bfloat16 on a CPU without AMX. There that kernel is
    no faster than in float32, and matrix products of slices take half its time.

    Args:
        query: (B, heads, N, D), which is also the shape of the result.
        key, value: (B, heads, M, D).
    """
    is_cpu_bfloat16 = query.is_cpu and query.dtype == torch.bfloat16
    if not is_cpu_bfloat16 or torch.cpu.get_capabilities().get("amx_tile"):
        return F.scaled_dot_product_attention(query, key, value)
    scaled_key = key * key.shape[3] ** -0.5
    inputs = (tensor.flatten(0, 1).contiguous() for tensor in (query, scaled_key, value))
    return _SlicedAttention.apply(*inputs).view(query.shape)
