"""Composition of transforms."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from act.registry import build_component
from act.structures import Pair

type Transform = Callable[[Pair, np.random.Generator], Pair]


class Compose:
    """A sequence of transforms, built from `configs` and applied in order.

    A `None` entry is skipped, so an override can remove a transform without renumbering the rest.
    """

    def __init__(self, configs: Sequence[dict[str, Any] | None]) -> None:
        self.transforms: list[Transform] = [
            build_component("TRANSFORMS", config) for config in configs if config is not None
        ]

    def __call__(self, pair: Pair, rng: np.random.Generator) -> Pair:
        for transform in self.transforms:
            pair = transform(pair, rng)
        return pair
