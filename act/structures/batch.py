"""Pairs and labels as tensors. Boxes follow the convention of `act.ops`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from act.errors import InputError
from act.ops import to_box_frame
from act.structures.detections import Detections
from act.structures.detections import apply_class_agnostic_nms as apply_class_agnostic_nms
from act.structures.labels import IGNORED, Labels
from act.structures.pair import Pair
from act.structures.size import format_size

PADDING = -2  # the class index of the rows that pad an image's targets to the batch's box count


def iter_tensors(batch: Any) -> Iterator[Tensor]:
    """Yield the tensors of `batch`, one of this module's nested named tuples, in order."""
    if isinstance(batch, Tensor):
        yield batch
    else:
        for field in batch or ():
            yield from iter_tensors(field)


def map_tensors(function: Callable[[Tensor], Any], batch: Any) -> Any:
    """Return `batch` with `function` applied to each tensor that `iter_tensors` yields."""
    if isinstance(batch, Tensor):
        return function(batch)
    return batch and batch._make(map_tensors(function, field) for field in batch)


class Targets(NamedTuple):
    """The padded labels of a batch.

    Attributes:
        boxes: (B, N, 5) in image pixels, where N is at least 1. Padding rows are all ones.
        classes: (B, N) class indices, `IGNORED` or `PADDING`.
    """

    boxes: Tensor
    classes: Tensor

    @classmethod
    def stack(
        cls, images: Sequence[Labels] | Sequence[Detections], max_box_count: int | None = None
    ) -> "Targets":
        """Pad the boxes of each image to one count N, and stack them.

        Args:
            images: The labels or detections of each image.
            max_box_count: A fixed N, for code that needs static shapes, such as a CUDA graph. By
                default, N is the largest count in `images`.

        Raises:
            InputError: If an image has more than `max_box_count` boxes.
        """
        boxes = [torch.as_tensor(image.boxes) for image in images]
        classes = [torch.as_tensor(image.classes) for image in images]
        box_count = max(map(len, classes))
        if max_box_count is not None:
            if max_box_count < 1:
                raise InputError(f"max_box_count must be at least 1, got {max_box_count}")
            if box_count > max_box_count:
                raise InputError(
                    f"an image has {box_count} boxes, but max_box_count is {max_box_count}: "
                    "raise max_box_count"
                )
        # An extra sequence, which is dropped again, sets the minimum of N.
        min_count = max_box_count or 1
        return cls(
            pad_sequence([*boxes, boxes[0].new_ones(min_count, 5)], True, 1.0)[:-1],
            pad_sequence([*classes, classes[0].new_ones(min_count)], True, PADDING)[:-1],
        )

    def is_ignored(self, points: Tensor) -> Tensor:
        """Return a mask (B, P) of the `points`, (P, 2) or (B, P, 2), in an ignored region."""
        boxes = self.boxes[:, None]
        along_w, along_h = to_box_frame(points[..., None, :], boxes)
        is_inside = (along_w.abs() <= boxes[..., 2] / 2) & (along_h.abs() <= boxes[..., 3] / 2)
        return (is_inside & (self.classes[:, None] == IGNORED)).any(-1)

    def gather(self, indices: Tensor, is_valid: Tensor) -> "Targets":
        """Return each image's rows at `indices` (B, K), as padding where not `is_valid` (B, K)."""
        boxes = self.boxes.gather(1, indices[..., None].expand(-1, -1, 5))
        return Targets(
            boxes.where(is_valid[..., None], 1),
            self.classes.gather(1, indices).where(is_valid, PADDING),
        )

    def to(self, device: torch.device) -> "Targets":
        """Return these targets on `device`."""
        return map_tensors(lambda tensor: tensor.to(device), self)


class PairBatch(NamedTuple):
    """Pairs of one size.

    Attributes:
        rgb: (B, 3, H, W) uint8.
        ir: (B, 3, H, W) uint8.
        rgb_targets: The labels of `rgb`.
        ir_targets: The labels of `ir`.
        occupancy: (B, 2, 2), the grid of each scene prior. It is 0.5 for a pair without one.
    """

    rgb: Tensor
    ir: Tensor
    rgb_targets: Targets
    ir_targets: Targets
    occupancy: Tensor

    @classmethod
    def stack(cls, pairs: Sequence[Pair], max_box_count: int | None = None) -> "PairBatch":
        """Collate pairs of one size on the CPU. See `Targets.stack` for `max_box_count`."""
        if len(sizes := {pair.size for pair in pairs}) > 1:
            size_list = ", ".join(map(format_size, sorted(sizes)))
            raise InputError(
                f"a batch has pairs of different sizes ({size_list}): add a ResizePair with a "
                "size, or a CropPair with a fixed side, to train_dataloader.dataset.geometry"
            )
        grids = [pair.prior.occupancy if pair.prior else np.full((2, 2), 0.5) for pair in pairs]
        return cls(
            torch.from_numpy(np.stack([pair.rgb for pair in pairs])).permute(0, 3, 1, 2),
            torch.from_numpy(np.stack([pair.ir for pair in pairs])).permute(0, 3, 1, 2),
            Targets.stack([pair.rgb_labels for pair in pairs], max_box_count),
            Targets.stack([pair.ir_labels for pair in pairs], max_box_count),
            torch.from_numpy(np.stack(grids)).float(),
        )

    def to(self, device: torch.device) -> "PairBatch":
        """Return this batch on `device`."""
        return map_tensors(lambda tensor: tensor.to(device), self)


class RoIBatch(NamedTuple):
    """The RoI crops on which the refinement head trains in one step.

    Attributes:
        rgb: (N, 3, H, W) uint8, each centred on one proposal.
        ir: (N, 3, H, W) uint8.
        classes: (N) class indices, or -1 for background.
        deltas: (M, 5), the `encode_roi_deltas` targets of the first M crops, which have
            ground-truth boxes.
    """

    rgb: Tensor
    ir: Tensor
    classes: Tensor
    deltas: Tensor


class TrainingBatch(NamedTuple):
    """The input of one training step.

    Attributes:
        labelled: The labelled pairs.
        weak: The teacher's view of the unlabelled pairs, if this step uses any.
        strong: The student's view of the same pairs, with the same geometry.
        rois: The crops for the refinement head, if the model has one.
    """

    labelled: PairBatch
    weak: PairBatch | None = None
    strong: PairBatch | None = None
    rois: RoIBatch | None = None

    def to(self, device: torch.device) -> "TrainingBatch":
        """Return this batch on `device`. The host does not wait for a copy to a GPU."""
        is_asynchronous = device.type == "cuda"
        return map_tensors(lambda tensor: tensor.to(device, non_blocking=is_asynchronous), self)
