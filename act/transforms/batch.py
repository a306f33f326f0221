"""Augmentation of whole batches, as tensor operations on the training device."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mmrotate.registry import TRANSFORMS

from act.errors import InputError, suggest_key
from act.registry import build_component
from act.structures.batch import PairBatch, TrainingBatch

type BatchTransform = Callable[[PairBatch], PairBatch]
_VIEW_NAMES = ("labelled_view", "weak_view", "strong_view")


class BatchAugmentation:
    """The stage that a training step applies to each batch after the device transfer.

    A `BatchTransform` is a type in the `TRANSFORMS` registry that maps a `PairBatch` to a new one.
    It draws from torch's global generator, which the loop seeds from the seed, step and rank. The
    weak and the strong view must stay pixel-aligned. RoI crops are not transformed.

    Args:
        configs: Lists of transform configs, under "labelled_view", "weak_view" and "strong_view".
    """

    def __init__(self, configs: Mapping[str, Sequence[dict[str, Any]]] | None = None) -> None:
        self.transforms: dict[str, list[BatchTransform]] = {name: [] for name in _VIEW_NAMES}
        for name, view_configs in (configs or {}).items():
            if name not in _VIEW_NAMES:
                raise InputError(
                    f"unknown config key 'train_cfg.batch_transforms.{name}': "
                    f"{suggest_key(name, _VIEW_NAMES)}"
                )
            self.transforms[name] = [build_component(TRANSFORMS, c) for c in view_configs]

    def __call__(self, batch: TrainingBatch) -> TrainingBatch:
        """Return `batch` with each of its views transformed."""
        return batch._replace(
            labelled=self._transform_view("labelled_view", batch.labelled),
            weak=batch.weak and self._transform_view("weak_view", batch.weak),
            strong=batch.strong and self._transform_view("strong_view", batch.strong),
        )

    def _transform_view(self, name: str, pairs: PairBatch) -> PairBatch:
        for transform in self.transforms[name]:
            pairs = transform(pairs)
        return pairs
