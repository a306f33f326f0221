"""SOOD (Hua et al., CVPR 2023): rotation-aware weighting (RAW) and global consistency (GC)."""

import math

import torch
from mmrotate.registry import MODELS
from torch import Tensor

from act.models.head import DensePredictions, Losses
from act.models.semi_supervised.baselines.dense import (
    DensePseudoLabeller,
    binary_cross_entropy_loss,
    iou_loss,
)
from act.ops import align_box_angles
from act.structures import IGNORED
from act.structures.batch import Targets

_SINKHORN_ITERATIONS = 10  # at this regularisation, the iteration has converged after 3
_SINKHORN_EPSILON = 10.0  # the entropic regularisation, for costs from 0 to 2


def compute_rotation_weights(student_boxes: Tensor, teacher_boxes: Tensor, alpha: float) -> Tensor:
    """Compute RAW's 1 + α·|Δθ| / π for boxes (N, 5), capped at 2 as in its authors' training."""
    teacher_angles = teacher_boxes[:, 4]
    angle_errors = (align_box_angles(student_boxes, teacher_angles)[:, 4] - teacher_angles).abs()
    return 1 + (alpha * angle_errors.detach() / math.pi).clamp(max=1)


@torch.no_grad()
def compute_transport_costs(
    student_scores: Tensor, teacher_scores: Tensor, points: Tensor
) -> Tensor:
    """Compute the cost (N, N) of moving mass from a teacher's position to a student's.

    It is the squared distance plus the squared score difference, each divided by its maximum.
    """
    distances = (points[:, None] - points).square().sum(2)
    differences = (teacher_scores[:, None] - student_scores).square()
    distances /= distances.max().clamp(min=1e-6)
    differences /= differences.max().clamp(min=1e-12)
    return distances + differences


def global_consistency_loss(
    student_scores: Tensor, teacher_scores: Tensor, points: Tensor
) -> Tensor:
    """Compute GC: the entropic transport between the scores (N) at one image's `points` (N, 2).

    The value is the cost of the optimal plan between the scores' softmaxes. As in the released
    code, the gradient is that of ⟨β, s / Σs⟩, for the student's scores s and dual potential β.
    """
    with torch.no_grad():
        costs = compute_transport_costs(student_scores, teacher_scores, points)
        teacher_mass, student_mass = teacher_scores.softmax(0), student_scores.softmax(0)
        kernel = (-costs / _SINKHORN_EPSILON).exp()
        column_scales = student_mass
        for _ in range(_SINKHORN_ITERATIONS):
            row_scales = teacher_mass / (kernel @ column_scales)
            column_scales = student_mass / (row_scales @ kernel)
        plan_cost = row_scales @ (kernel * costs) @ column_scales
        potential = _SINKHORN_EPSILON * (column_scales / column_scales.mean()).log()
    surrogate = potential @ student_scores / student_scores.sum().clamp(min=1e-4)
    return plan_cost + surrogate - surrogate.detach()


@MODELS.register_module()
class Sood(DensePseudoLabeller):
    """SOOD: soft labels at random positions of the finest level, within the teacher's boxes.

    Args:
        share: The probability that such a position is sampled.
        alpha: The α of `compute_rotation_weights`.
    """

    def __init__(
        self, share: float = 0.25, alpha: float = 50.0, threshold: float = 0.4, weight: float = 1.0
    ) -> None:
        super().__init__(threshold, weight)
        self.sample_fraction = share
        self.alpha = alpha

    def _sample_positions(self, teacher: DensePredictions, pseudo_labels: Targets) -> Tensor:
        """Return the mask (B, P) of the positions that get soft labels."""
        # With every box marked as ignored, `is_ignored` tests whether a point is in any box.
        regions = pseudo_labels._replace(classes=pseudo_labels.classes.clamp(max=IGNORED))
        mask = regions.is_ignored(teacher.points) & (teacher.strides == teacher.strides[0])
        return mask & (torch.rand_like(teacher.confidence) < self.sample_fraction)

    def compute_loss_terms(
        self, student: DensePredictions, teacher: DensePredictions, pseudo_labels: Targets
    ) -> Losses:
        """Compute the "class" and "box" losses with RAW's weights, and GC as "layout"."""
        mask = self._sample_positions(teacher, pseudo_labels)
        weights = compute_rotation_weights(student.boxes[mask], teacher.boxes[mask], self.alpha)
        weights = weights / max(len(weights), 1)
        probabilities = student.probabilities[mask]
        target_probabilities = teacher.probabilities[mask]
        class_losses = binary_cross_entropy_loss(probabilities, target_probabilities).mean(1)
        # GC compares the class softmaxes, in the teacher's best class.
        teacher_scores, classes = target_probabilities.logit(1e-6).softmax(1).max(1)
        student_scores = probabilities.logit(1e-6).softmax(1).gather(1, classes[:, None])[:, 0]
        points = teacher.points[mask.nonzero()[:, 1]]

        counts = mask.sum(1).tolist()
        per_image = (values.split(counts) for values in (student_scores, teacher_scores, points))
        layout_losses = (
            global_consistency_loss(*image_values)
            for count, *image_values in zip(counts, *per_image, strict=True)
            if count > 1
        )
        return {
            "class": weights @ class_losses,
            "box": weights @ (teacher.confidence[mask] * iou_loss(student, teacher, mask)),
            # The start value keeps the term in the graph when no image has two positions.
            "layout": sum(layout_losses, 0 * probabilities.sum()) / len(mask),
        }
