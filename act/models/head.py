"""The base class of dense detection heads, and the post-processing that they share."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from act.errors import InputError
from act.ops import compute_nms_mask
from act.ops.static_shapes import DynamicSize, select_top_scores
from act.structures.batch import PADDING, Detections, Targets

type Losses = dict[str, Tensor]


def sum_losses(losses: Losses) -> Tensor:
    """Return the sum of the scalar `losses`."""
    return torch.stack(list(losses.values())).sum()


class DensePredictions(NamedTuple):
    """The differentiable predictions of a head's last stage at each of P positions.

    Attributes:
        boxes: (B, P, 5), in input pixels.
        probabilities: (B, P, classes).
        points: The positions' x and y (P, 2), in input pixels.
        strides: The stride (P) of each position's pyramid level. The finest level comes first.
    """

    boxes: Tensor
    probabilities: Tensor
    points: Tensor
    strides: Tensor

    @property
    def confidence(self) -> Tensor:
        """The highest class probability at each position, (B, P)."""
        return self.probabilities.amax(-1)


def select_top_candidates(
    boxes: Tensor, scores: Tensor, threshold: float, max_count: int
) -> Detections:
    """Select the `max_count` highest positive class scores that reach `threshold`, highest first.

    Args:
        boxes: (P, values). A box is returned once for each of its selected classes.
        scores: (P, classes).
    """
    position_indices, classes = ((scores >= threshold) & (scores > 0)).nonzero(as_tuple=True)
    top_scores, order = scores[position_indices, classes].topk(min(max_count, len(classes)))
    return Detections(boxes[position_indices[order]], top_scores, classes[order])


def select_pseudo_labels(
    candidates: Targets, iou_threshold: float, is_class_agnostic: bool = False
) -> Targets:
    """Apply rotated NMS to padded `candidates`, which are in descending order of score."""
    boxes, classes = candidates
    groups = None if is_class_agnostic else classes
    is_kept = compute_nms_mask(boxes, classes >= 0, iou_threshold, groups)
    return candidates.gather(
        *select_top_scores(is_kept.float(), is_kept, DynamicSize.PSEUDO_LABELS)
    )


def select_padded_candidates(
    boxes: Tensor, scores: Tensor, threshold: float, max_count: int | None = None
) -> Targets:
    """Apply `select_top_candidates` to a batch: `boxes` (B, P, 5) and `scores` (B, P, classes)."""
    class_count = scores.shape[2]
    scores = scores.flatten(1)
    indices, is_valid = select_top_scores(
        scores, (scores >= threshold) & (scores > 0), DynamicSize.CANDIDATES, max_count
    )
    boxes = boxes.gather(1, (indices // class_count)[..., None].expand(-1, -1, 5))
    classes = indices % class_count
    return Targets(boxes.where(is_valid[..., None], 1), classes.where(is_valid, PADDING))


class DenseHead(nn.Module, ABC):
    """The base class of single-stage detection heads.

    `forward` maps a neck's feature maps to `outputs`, a list of tensors whose first dimension is
    the batch. Every other method takes that list, or a slice of its batch. Boxes are
    (cx, cy, w, h, angle), in input pixels and radians.

    Args:
        score_threshold: The default minimum score of `predict`.
        nms_iou: The IoU threshold of NMS.
        candidates: The maximum number of detections before NMS, for each image and pyramid level.

    Attributes:
        class_layers: The names of the layers whose last output channels are the classes.
        levels: The number of pyramid levels that each give up to `candidates` detections.
    """

    class_layers: tuple[str, ...] = ()
    levels = 1

    def __init__(self, score_threshold: float, nms_iou: float, candidates: int) -> None:
        super().__init__()
        self.score_threshold = score_threshold
        self.nms_iou = nms_iou
        self.max_candidates = candidates

    def __init_subclass__(cls) -> None:
        # An inherited `predict_targets` with static shapes would bypass these overrides.
        overrides = vars(cls).keys() & {"predict", "candidates", "best", "find_proposals", "dense"}
        if overrides and "predict_targets" not in vars(cls):
            cls.predict_targets = DenseHead.predict_targets  # type: ignore[method-assign]

    @abstractmethod
    def loss(self, outputs: list[Tensor], targets: Targets) -> Losses:
        """Compute the weighted losses by name. They are finite even if `targets` has no box."""

    @abstractmethod
    def candidates(self, outputs: list[Tensor], threshold: float) -> list[Detections]:
        """Return each image's detections that score at least `threshold`, before NMS."""

    def positions(self, outputs: list[Tensor]) -> DensePredictions:
        """Decode the prediction at every position. The dense baselines and export need this."""
        raise InputError(
            f"{type(self).__name__} has no `positions`, which the dense baselines and `act export` "
            "need: add that method, or set model.detector.head.type to CentreHead or S2ANet"
        )

    def dense(self, outputs: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Return every position's box (B, P, 5) and scores (B, P, classes), in static shapes."""
        predictions = self.positions(outputs)
        return predictions.boxes, predictions.probabilities

    def best(self, boxes: Tensor, scores: Tensor, threshold: float) -> Detections:
        """Apply `select_top_candidates` with this head's maximum candidate count."""
        return select_top_candidates(boxes, scores, threshold, self.max_candidates)

    def predict(self, outputs: list[Tensor], threshold: float | None = None) -> list[Detections]:
        """Return each image's detections that score at least `threshold`, after per-class NMS."""
        threshold = self.score_threshold if threshold is None else threshold
        return [
            candidates.apply_nms(self.nms_iou) for candidates in self.candidates(outputs, threshold)
        ]

    def predict_targets(self, outputs: list[Tensor], threshold: float) -> Targets:
        """Return `predict`'s detections as pseudo-labels. Override this for static shapes."""
        return Targets.stack(self.predict(outputs, threshold))
