"""Scoping the global random generators, which a run seeds and a host application may rely on."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch


class RandomState(NamedTuple):
    """The states of the global generators of Python, NumPy, torch, and each GPU."""

    python: Any
    numpy: Any
    cpu: torch.Tensor
    gpus: list[torch.Tensor]


def get_random_state() -> RandomState:
    """Return the current states of the global generators."""
    gpu_states = torch.cuda.get_rng_state_all() if torch.cuda.is_available() else []
    return RandomState(random.getstate(), np.random.get_state(), torch.get_rng_state(), gpu_states)


def set_random_state(state: RandomState) -> None:
    """Set the global generators to `state`."""
    random.setstate(state.python)
    np.random.set_state(state.numpy)
    torch.set_rng_state(state.cpu)
    torch.cuda.set_rng_state_all(state.gpus)


@contextmanager
def preserve_random_state() -> Iterator[None]:
    """Restore the global generators when the block ends."""
    state = get_random_state()
    try:
        yield
    finally:
        set_random_state(state)
