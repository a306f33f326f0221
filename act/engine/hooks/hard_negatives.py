"""Hard negative mining: collecting the dense head's false positives in labelled pairs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmrotate.registry import HOOKS

from act.datasets.budget import shuffle_by_hash
from act.engine.loops import get_train_loop
from act.engine.prediction_pass import predict_training_pairs
from act.ops import pairwise_iou
from act.runtime.distributed import all_gather_list
from act.structures import Labels
from act.structures.batch import Detections, Targets, apply_class_agnostic_nms

_MAX_NEGATIVE_IOU = 0.25  # with every label
_MAX_NEGATIVES_PER_PAIR = 200


def find_hard_negatives(detections: Detections, labels: Labels) -> torch.Tensor:
    """Return the boxes and scores (N, 6) of detections that match no object or ignored region."""
    detections = apply_class_agnostic_nms(detections)
    targets = Targets.stack([labels])
    is_unmatched = (pairwise_iou(detections.boxes, targets.boxes[0]) < _MAX_NEGATIVE_IOU).all(1)
    is_negative = is_unmatched & ~targets.is_ignored(detections.boxes[:, :2])[0]
    rows = torch.cat([detections.boxes, detections.scores[:, None]], 1)
    return rows[is_negative][:_MAX_NEGATIVES_PER_PAIR]


@HOOKS.register_module()
class MineFalseAlarms(Hook):
    """Hard negative mining, for a detector with a RoI refinement head.

    The teacher's dense head predicts on whole labelled pairs, and its false positives become the
    background RoI crops. Random background is too easy to learn much from.

    Args:
        at: When to mine, as numbers of steps or, below 1, fractions of the run.
        threshold: The minimum score of a hard negative.
        most_pairs: The maximum number of pairs.
    """

    def __init__(
        self, at: Sequence[float] = (0.3, 0.6), threshold: float = 0.003, most_pairs: int = 200
    ) -> None:
        self.milestones = at
        self.score_threshold = threshold
        self.max_pair_count = most_pairs

    def before_train(self, runner: Runner) -> None:
        """Register the steps at which to mine."""
        loop = get_train_loop(runner)
        roi_sampler = loop.dataset.roi_sampler
        if roi_sampler and roi_sampler.background_count:
            loop.schedule_call(partial(self._mine_negatives, runner), self.milestones)

    def _mine_negatives(self, runner: Runner) -> None:
        """Replace the hard negatives, each process for its shard of the pairs."""
        loop = get_train_loop(runner)
        context = loop.context
        stems = shuffle_by_hash(context.splits.labelled, runner.seed)[: self.max_pair_count]
        context.log_message(f"Mining hard negatives in {len(stems)} labelled pairs.")
        predictor = replace(context.build_predictor(), refine=False)
        hard_negatives = []
        for stem, detections in predict_training_pairs(
            runner, predictor, stems, self.score_threshold, "hard negatives"
        ):
            rgb_labels, ir_labels = loop.dataset.labels[stem]
            rows = find_hard_negatives(detections, rgb_labels + ir_labels)
            hard_negatives.append((stem, rows.numpy()))
        context.sampling_state.set_hard_negatives(dict(all_gather_list(hard_negatives)))
