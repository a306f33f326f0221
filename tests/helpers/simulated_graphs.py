"""CUDA graphs on a CPU: recorded operators, replayed on the same tensors without any Python."""

from contextlib import contextmanager, nullcontext
from unittest.mock import Mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


def _list_tensors(values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


class SimulatedGraph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        if not operator.is_view and torch.Tag.inplace_view not in operator.tags:
            # Aliases keep the memory alive, and leave autograd's reference counts as they are.
            args, result_alias = tree_map_only(
                torch.Tensor, lambda tensor: tensor.data, (args, result)
            )
            self.calls.append((operator, args, kwargs or {}, result_alias))
        return result

    @torch.no_grad()
    def replay(self):
        for operator, args, kwargs, result in self.calls:
            values = _list_tensors(operator(*args, **kwargs))
            for target, value in zip(_list_tensors(result), values, strict=True):
                target.copy_(value)


def simulate_cuda_graphs(monkeypatch, list_state):
    """Patch `torch.cuda`. A capture leaves the tensors of `list_state()` unchanged, as on a GPU."""

    @contextmanager
    def capture_graph(graph, *_):
        previous_values = [(tensor, tensor.clone()) for tensor in list_state()]
        with torch.random.fork_rng([]), graph:
            yield
        for tensor, value in previous_values:
            tensor.copy_(value)

    monkeypatch.setattr(torch.cuda, "CUDAGraph", SimulatedGraph)
    monkeypatch.setattr(torch.cuda, "graph", capture_graph)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    for name in ("Stream", "current_stream", "graph_pool_handle"):
        monkeypatch.setattr(torch.cuda, name, Mock())
    for name in ("get_sync_debug_mode", "set_sync_debug_mode"):
        monkeypatch.setattr(torch.cuda, name, Mock())
