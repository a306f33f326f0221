"""Pseudo-labelling that thresholds the objectness and samples the class."""

import torch
from mmrotate.registry import MODELS

from act.models.detectors.protocol import TrainableDetector
from act.models.head import select_pseudo_labels
from act.models.heads.objectness import require_objectness
from act.models.semi_supervised.cmc_mt import ConsensusLabels
from act.ops.static_shapes import DynamicSize, select_top_scores
from act.structures.batch import PairBatch, Targets


@MODELS.register_module()
class VehicleLabels(ConsensusLabels):
    """An objectness pseudo-labeller: the teacher's proposals with objectness ≥ `threshold`.

    A threshold on class scores labels every object of uncertain class as background, and those are
    the objects of rare classes. Here each class is sampled from the teacher's probabilities, which
    is a soft target in expectation, in a form that every head's loss accepts.
    """

    @torch.no_grad()
    def forward(self, teacher: TrainableDetector, weak: PairBatch) -> Targets:
        """Return the pseudo-labels of the weakly augmented pairs, after class-agnostic NMS."""
        remedy = "set model.teaching.type to ConsensusLabels"
        head = require_objectness(teacher.head, "VehicleLabels", remedy)
        proposals = head.decode_all_proposals(teacher(weak.rgb, weak.ir))
        boxes, objectness, logits = (part.unflatten(0, (len(weak.rgb), -1)) for part in proposals)
        is_candidate = (objectness >= self.threshold) & (objectness > 0)
        # The Gumbel-max trick samples from softmax(logits).
        classes = (logits - torch.empty_like(logits).exponential_().log()).argmax(2)
        candidates = Targets(boxes, classes).gather(
            *select_top_scores(objectness, is_candidate, DynamicSize.CANDIDATES)
        )
        return select_pseudo_labels(candidates, head.nms_iou, is_class_agnostic=True)
