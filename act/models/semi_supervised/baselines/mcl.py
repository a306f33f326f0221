"""Multi-clue Consistency Learning (MCL; Wang et al., arXiv 2407.05909).

Its Gaussian centre assignment (GCA) and its soft labels (CCSL) apply to labelled pairs, so they
are variants of the heads. Its scale-aware label assignment (SLA) is the pseudo-labeller.
"""

import math

import torch
from mmrotate.registry import MODELS
from torch import Tensor

from act.models.head import DensePredictions, Losses
from act.models.heads.centre import CentreHead
from act.models.heads.s2anet import S2ANet
from act.models.semi_supervised.baselines.dense import (
    DensePseudoLabeller,
    compute_soft_label_losses,
    quality_focal_loss,
)
from act.ops import to_box_frame
from act.structures.batch import Targets

_IMAGE_AREA = 1024**2  # that of MCL's tiles, so that the crop size has no effect
_BETA = 0.2


def compute_soft_centreness(points: Tensor, boxes: Tensor) -> Tensor:
    """Compute CCSL's (1 − d²)^γ for `points` (..., 2) and `boxes` (..., 5), which broadcast.

    d is 0 at a box's centre and 1 on its inscribed ellipse, and γ = (w·h / image area)^β.
    """
    along_w, along_h = to_box_frame(points, boxes)
    d_squared = (2 * along_w / boxes[..., 2]).square() + (2 * along_h / boxes[..., 3]).square()
    gamma = (boxes[..., 2:4].prod(-1) / _IMAGE_AREA) ** _BETA
    return (1 - d_squared).clamp(min=0) ** gamma


@MODELS.register_module()
class GaussianCentreHead(CentreHead):
    """A `CentreHead` with CCSL's objectness targets. With `core` 1, its positives are GCA's."""

    def compute_objectness_targets(self, ious: Tensor, points: Tensor, boxes: Tensor) -> Tensor:
        """Return the soft centreness (N) of the positives' `points` in their target `boxes`."""
        return compute_soft_centreness(points, boxes)

    def compute_box_weights(self, weights: Tensor, objectness_targets: Tensor) -> Tensor:
        """Scale the positives' `weights` (N) by their soft centreness, keeping their sum."""
        scaled_weights = weights * objectness_targets
        return scaled_weights * weights.sum() / scaled_weights.sum().clamp(min=1e-6)


@MODELS.register_module()
class GaussianS2ANet(S2ANet):
    """An `S2ANet` whose refinement stage (ODM) trains with GCA's positives and CCSL's targets."""

    def _assign_positions(
        self, predictions: DensePredictions, targets: Targets
    ) -> tuple[Tensor, Tensor]:
        """Return each position's highest soft centreness, and that object's index, both (B, P).

        An object is assigned only on the pyramid level that FCOS uses for its size.
        """
        object_strides = (targets.boxes[..., 2:4].amax(-1) / 16).log2().ceil().exp2()
        object_strides = object_strides.clamp(self.strides[0], self.strides[-1])
        object_strides = object_strides * (targets.classes >= 0)
        # With this minimum size, even a thin object's ellipse contains a position.
        min_sizes = math.sqrt(2.1) * object_strides[:, None, :, None].clamp(min=1)
        boxes = targets.boxes[:, None].clone()
        boxes[..., 2:4] = boxes[..., 2:4].clamp(min=min_sizes)
        centreness = compute_soft_centreness(predictions.points[:, None], boxes)
        is_same_level = predictions.strides[:, None] == object_strides[:, None]
        return (centreness * is_same_level).max(-1)

    def loss(self, outputs: list[Tensor], targets: Targets) -> Losses:
        """Compute FAM's losses as `S2ANet` does, and ODM's with GCA and CCSL."""
        predictions = self.positions(outputs)
        fam_output, odm_output = self.concatenate_levels(outputs)
        fam_class, fam_box = self.compute_stage_losses(fam_output, targets)

        centreness, assignment = self._assign_positions(predictions, targets)
        image_indices, position_indices = positives = centreness.nonzero(as_tuple=True)
        soft_labels = torch.zeros_like(predictions.probabilities)
        classes = targets.classes[image_indices, assignment[positives]]
        soft_labels[image_indices, position_indices, classes] = centreness[positives]
        is_supervised = (centreness > 0) | ~targets.is_ignored(predictions.points)
        probabilities = predictions.probabilities[is_supervised]
        normaliser = max(len(image_indices), len(odm_output))
        target_boxes = targets.gather(assignment, centreness > 0).boxes
        return dict(
            fam_class=fam_class,
            fam_box=fam_box,
            odm_class=quality_focal_loss(probabilities, soft_labels[is_supervised]) / normaliser,
            odm_box=self.box_loss(odm_output, target_boxes, centreness)
            / centreness.sum().clamp(min=1e-6),
        )


@MODELS.register_module()
class Mcl(DensePseudoLabeller):
    """MCL's scale-aware label assignment (SLA).

    Args:
        floor: The teacher's confidence above which a position gets a soft label.
        most: The maximum number of such positions in an image, on each of the two finest levels.
    """

    def __init__(
        self, floor: float = 0.02, most: int = 2000, threshold: float = 0.4, weight: float = 1.0
    ) -> None:
        super().__init__(threshold, weight)
        self.min_confidence = floor
        self.max_positions = most

    def compute_loss_terms(
        self, student: DensePredictions, teacher: DensePredictions, pseudo_labels: Targets
    ) -> Losses:
        """Compute the soft-label losses at the positions that SLA selects."""
        confidence = teacher.confidence
        mask = confidence > self.min_confidence
        for stride in teacher.strides.unique()[:2]:
            is_on_level = teacher.strides == stride
            ranks = confidence[:, is_on_level].argsort(1, descending=True).argsort(1)
            mask[:, is_on_level] &= ranks < self.max_positions
        return compute_soft_label_losses(student, teacher, mask)
