"""Finding, on a CPU, the operators that would make the host wait for a GPU."""

from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

_DATA_DEPENDENT_TAGS = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
_INDEXING_OPERATORS = ("index", "index_put", "index_put_", "_index_put_impl_")
# `lift_fresh` is a constant from the host, as `torch.tensor` and `new_tensor` make one.
_OTHER_OPERATORS = ("lift_fresh", "masked_scatter", "masked_scatter_", "is_nonzero")
_UNDISPATCHED_METHODS = ("tolist", "numpy", "cpu", "__array__")


class _OperatorRecorder(TorchDispatchMode):
    def __init__(self, waits):
        super().__init__()
        self.waits = waits

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name = operator.overloadpacket.__name__
        if name in _INDEXING_OPERATORS:
            is_wait = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            is_tagged = bool(_DATA_DEPENDENT_TAGS & set(operator.tags))
            is_wait = is_tagged or name in _OTHER_OPERATORS or "unique" in name
        if is_wait:
            self.waits.append(name)
        return operator(*args, **(kwargs or {}))


class _MethodRecorder(TorchFunctionMode):
    def __init__(self, waits):
        super().__init__()
        self.waits = waits

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in _UNDISPATCHED_METHODS:
            self.waits.append(function.__name__)
        return function(*args, **(kwargs or {}))


@contextmanager
def record_host_waits():
    """Yield a list that receives the name of each such operator in the block."""
    waits = []
    with _MethodRecorder(waits), _OperatorRecorder(waits):
        yield waits
