"""Mean Teacher and Dense Teacher: the student matches the teacher position by position."""

import math
from abc import abstractmethod

import torch
from mmrotate.registry import MODELS
from torch import Tensor

from act.models.detectors.protocol import TrainableDetector
from act.models.head import DenseHead, DensePredictions, Losses
from act.models.semi_supervised.cmc_mt import ConsensusLabels
from act.ops import aligned_iou
from act.structures.batch import PairBatch, Targets


def binary_cross_entropy_loss(probabilities: Tensor, targets: Tensor) -> Tensor:
    """Compute the element-wise BCE. torch's version rejects probabilities under autocast."""
    probabilities = probabilities.clamp(1e-6, 1 - 1e-6)
    return -(targets * probabilities.log() + (1 - targets) * (-probabilities).log1p())


def quality_focal_loss(probabilities: Tensor, targets: Tensor) -> Tensor:
    """Compute Σ |y − p|² · BCE(p, y), for `probabilities` p and soft `targets` y."""
    cross_entropies = binary_cross_entropy_loss(probabilities, targets)
    return (cross_entropies * (probabilities - targets).square()).sum()


def iou_loss(student: DensePredictions, teacher: DensePredictions, mask: Tensor) -> Tensor:
    """Compute 1 − IoU (N) of the two networks' boxes at the N positions of `mask` (B, P)."""
    return 1 - aligned_iou(student.boxes[mask], teacher.boxes[mask])


def compute_soft_label_losses(
    student: DensePredictions, teacher: DensePredictions, mask: Tensor
) -> Losses:
    """Compute the "class" and "box" losses for the teacher's predictions within `mask` (B, P).

    The class target outside `mask` is zero. Each box is weighted by the teacher's confidence.
    """
    confidence = teacher.confidence[mask]
    normaliser = confidence.sum().clamp(min=1)
    target_probabilities = teacher.probabilities * mask[..., None]
    return {
        "class": quality_focal_loss(student.probabilities, target_probabilities) / normaliser,
        "box": (confidence * iou_loss(student, teacher, mask)).sum() / normaliser,
    }


class DensePseudoLabeller(ConsensusLabels):
    """The base class of methods that compare the two networks' dense predictions.

    `threshold` selects the teacher's detections that are counted in the log and visualised.
    """

    @abstractmethod
    def compute_loss_terms(
        self, student: DensePredictions, teacher: DensePredictions, pseudo_labels: Targets
    ) -> Losses:
        """Compute the unweighted losses. `pseudo_labels` are the teacher's detections after NMS."""

    def losses(
        self, head: DenseHead, outputs: list[Tensor], teacher: TrainableDetector, weak: PairBatch
    ) -> tuple[Losses, Targets]:
        """Run the teacher on `weak`, and return `compute_loss_terms` and the pseudo-labels."""
        with torch.no_grad():
            teacher_outputs = teacher(weak.rgb, weak.ir)
            pseudo_labels = teacher.head.predict_targets(teacher_outputs, self.threshold)
        with torch.autocast(weak.rgb.device.type, enabled=False):
            terms = self.compute_loss_terms(
                head.positions(outputs), head.positions(teacher_outputs), pseudo_labels
            )
        return terms, pseudo_labels


@MODELS.register_module()
class MeanTeacher(DensePseudoLabeller):
    """Mean Teacher (Tarvainen and Valpola, 2017)."""

    def compute_loss_terms(
        self, student: DensePredictions, teacher: DensePredictions, pseudo_labels: Targets
    ) -> Losses:
        """Compute the squared error of all probabilities, and the IoU loss of confident boxes.

        A box is confident where the teacher's probability reaches `threshold`.
        """
        is_confident = teacher.confidence >= self.threshold
        batch_size = len(is_confident)
        normaliser = is_confident.sum().clamp(min=batch_size)
        return {
            "class": (student.probabilities - teacher.probabilities).square().sum() / normaliser,
            "box": iou_loss(student, teacher, is_confident).sum() / normaliser,
        }


@MODELS.register_module()
class DenseTeacher(DensePseudoLabeller):
    """Dense Teacher (Zhou et al., ECCV 2022).

    Args:
        share: The fraction of the batch's positions that get soft labels.
        class_weight: The factor of the class loss: 1 in the ports to oriented boxes by SOOD and
            MCL, and 4 in Dense Teacher's own code.
    """

    def __init__(
        self,
        share: float = 0.01,
        threshold: float = 0.4,
        weight: float = 1.0,
        class_weight: float = 1.0,
    ) -> None:
        super().__init__(threshold, weight)
        self.class_weight = class_weight
        self.top_fraction = share

    def compute_loss_terms(
        self, student: DensePredictions, teacher: DensePredictions, pseudo_labels: Targets
    ) -> Losses:
        """Compute the soft-label losses at the positions where the teacher is most confident."""
        confidence = teacher.confidence.flatten()
        top_indices = confidence.topk(math.ceil(self.top_fraction * len(confidence))).indices
        mask = torch.zeros_like(confidence, dtype=torch.bool).index_fill_(0, top_indices, True)
        losses = compute_soft_label_losses(student, teacher, mask.view_as(teacher.confidence))
        return losses | {"class": self.class_weight * losses["class"]}
