"""Pseudo-labels that the whole teacher predicts on whole pairs, before the steps that use them."""

import torch
from mmrotate.registry import MODELS

from act.models.detectors.protocol import TrainableDetector
from act.models.semi_supervised.cmc_mt import ConsensusLabels
from act.ops import pairwise_iou
from act.structures import IGNORED, Labels
from act.structures.batch import Detections, PairBatch, Targets, apply_class_agnostic_nms

_MIN_SAME_OBJECT_IOU = 0.9  # the classes of one proposal have the same box


@MODELS.register_module()
class OfflineLabels(ConsensusLabels):
    """An offline pseudo-labeller. `ScoutUnlabelled` predicts its labels, and batches carry them.

    Online, the teacher sees a crop and runs only its dense head, so the student learns that head's
    false positives. These labels have also passed the RoI head and the size prior.

    Args:
        threshold: The minimum score of a pseudo-label, summed over the classes.
        ignore_threshold: A detection between this and `threshold` is an ignored region.
        weight: See `ConsensusLabels`.
    """

    def __init__(
        self, threshold: float = 0.3, ignore_threshold: float = 0.08, weight: float = 1.0
    ) -> None:
        super().__init__(threshold, weight)
        self.ignore_threshold = ignore_threshold

    @property
    def min_score(self) -> float:
        """The score from which `select_labels` needs detections: all that add much to a sum."""
        return min(self.ignore_threshold, self.threshold) / 4

    def select_labels(self, detections: Detections) -> Labels:
        """Return one row for each object of a pair's `detections`, in order of falling score."""
        objects = apply_class_agnostic_nms(detections)
        is_same_object = pairwise_iou(objects.boxes, detections.boxes) > _MIN_SAME_OBJECT_IOU
        scores = is_same_object.float() @ detections.scores
        classes = torch.where(scores >= self.threshold, objects.classes, IGNORED)
        is_kept = scores >= min(self.ignore_threshold, self.threshold)
        return Labels(objects.boxes[is_kept].numpy(), classes[is_kept].numpy())

    def forward(self, teacher: TrainableDetector, weak: PairBatch) -> Targets:
        """Return the pseudo-labels that `weak` carries."""
        return weak.ir_targets
