"""Aligned Consensus Teaching (ACT): a student, its EMA teacher, and the training objective."""

import copy
from typing import Any, Self

import torch
from mmengine.model import BaseModel
from mmrotate.registry import MODELS
from torch import Tensor

from act.errors import InputError
from act.models.detectors.pair_detector import DetectionBranch, PairDetector
from act.models.detectors.protocol import TrainableDetector
from act.models.head import Losses
from act.structures.batch import PairBatch, RoIBatch, Targets, TrainingBatch


def _build_optional_component(config: dict[str, Any] | None, **defaults: object) -> Any:
    return None if config is None else MODELS.build(config, default_args=defaults)


def _prefix_losses(prefix: str, losses: Losses) -> Losses:
    return {f"{prefix}/{name}": loss for name, loss in losses.items()}


def _concatenate_images(labelled: PairBatch, unlabelled: PairBatch | None) -> tuple[Tensor, Tensor]:
    views = [labelled] if unlabelled is None else [labelled, unlabelled]
    return torch.cat([view.rgb for view in views]), torch.cat([view.ir for view in views])


def _count_objects_per_image(targets: Targets) -> Tensor:
    return (targets.classes >= 0).sum() / len(targets.classes)


@MODELS.register_module()
class AlignedConsensusTeaching(BaseModel):
    """ACT. Without its optional components it is supervised training with an EMA of the weights.

    Args:
        detector: The config of the student and the teacher.
        auxiliary: The config of the auxiliary single-modality branches.
        alignment: The config of CRA.
        teaching: The config of the pseudo-labeller: CMC-MT or a baseline.
        pretrained: Whether the backbone starts from timm's weights, or the file that holds them.
        precision: "auto", "bfloat16" or "float32". See `act.runtime.device.should_use_bfloat16`.
    """

    def __init__(
        self,
        detector: dict[str, Any],
        auxiliary: dict[str, Any] | None = None,
        alignment: dict[str, Any] | None = None,
        teaching: dict[str, Any] | None = None,
        pretrained: bool | str = True,
        precision: str = "auto",
    ) -> None:
        super().__init__()
        self.pretrained = pretrained
        self.precision = precision
        self.student: PairDetector = MODELS.build(detector)
        self.teacher = copy.deepcopy(self.student).requires_grad_(False).eval()
        self.auxiliary = _build_optional_component(auxiliary, detector=self.student)
        self.alignment = _build_optional_component(alignment, backbone=self.student.backbone)
        self.teaching = _build_optional_component(teaching)

    @property
    def device(self) -> torch.device:
        """The device that holds the weights."""
        return self.student.device

    @property
    def modality_branches(self) -> dict[str, DetectionBranch]:
        """The student's auxiliary branches, or else its fallback branches, by modality."""
        component = self.auxiliary or self.student.spares
        return component.branches if component else {}

    def init_weights(self) -> None:
        """Load the pretrained backbone. MMEngine's implementation would re-randomise it."""
        if self.pretrained:
            self.student.load_pretrained(None if self.pretrained is True else self.pretrained)
            self.teacher.load_state_dict(self.student.state_dict())

    def train(self, mode: bool = True) -> Self:
        """Set the training mode. The teacher stays in evaluation mode."""
        super().train(mode)
        self.teacher.eval()
        return self

    def forward(self, batch: TrainingBatch) -> tuple[Losses, dict[str, Tensor]]:
        """Compute the objective on one batch.

        Returns:
            The weighted losses, named "component/term", and other statistics to log.
        """
        labelled, weak, strong, rois = batch
        student: TrainableDetector = self.student
        # One pass serves labelled and unlabelled pairs, so BatchNorm sees them as one population.
        features = student.extract_features(*_concatenate_images(labelled, strong))
        terms, unlabelled_outputs = student.compute_losses(features, labelled.ir_targets)
        losses = _prefix_losses("labelled", terms)

        statistics = {}
        pseudo_labels = None
        if weak is not None:
            terms, pseudo_labels = self.teaching.losses(
                student.head, unlabelled_outputs, self.teacher, weak
            )
            terms = {name: self.teaching.weight * loss for name, loss in terms.items()}
            losses |= _prefix_losses("unlabelled", terms)
            statistics["pseudo_labels"] = _count_objects_per_image(pseudo_labels)
            statistics["labels"] = _count_objects_per_image(labelled.ir_targets)

        labelled_features = features if strong is None else features.slice_batch(len(labelled.rgb))
        if self.auxiliary is not None:
            losses |= _prefix_losses("auxiliary", self.auxiliary(labelled_features, labelled))
        if self.alignment is not None:
            losses |= _prefix_losses("alignment", self.alignment(labelled_features, labelled))
        if fallback_branches := self.student.spares:
            losses |= _prefix_losses("spares", fallback_branches(features, labelled, pseudo_labels))
        if self.student.closeups:
            losses |= _prefix_losses("closeups", self._compute_roi_losses(rois))
        return losses, statistics

    def _compute_roi_losses(self, rois: RoIBatch | None) -> Losses:
        if rois is None:
            raise InputError(
                "model.detector.closeups needs train_dataloader.dataset.closeups, which is None: "
                "configure both, or set both to None"
            )
        return self.student.closeups.loss(rois)
