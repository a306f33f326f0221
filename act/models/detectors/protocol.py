"""The interface between a detector and semi-supervised training."""

from typing import Protocol

from torch import Tensor

from act.models.head import DenseHead, Losses
from act.models.streams import Features
from act.structures.batch import Detections, Targets


class TrainableDetector(Protocol):
    """What the supervised loss and the pseudo-labellers need of a student or a teacher.

    Images are (B, 3, H, W), from 0 to 255. Boxes are in the pixels of the IR image.

    The `outputs` that pass between the methods are tensors whose first dimension is the batch.
    Only `head` interprets them, so a two-stage detector can return its neck's feature maps, and
    run both of its stages in `head.loss`.
    """

    @property
    def head(self) -> DenseHead:
        """The head that computes losses and detections from `outputs`."""

    def __call__(self, rgb: Tensor, ir: Tensor) -> list[Tensor]:
        """Compute the `outputs` for a batch of pairs."""

    def extract_features(self, rgb: Tensor, ir: Tensor) -> Features:
        """Run the backbone on a batch of pairs."""

    def compute_losses(self, features: Features, targets: Targets) -> tuple[Losses, list[Tensor]]:
        """Compute the supervised losses on the batch's first pairs, which `targets` labels.

        Returns:
            The losses, and the `outputs` for the remaining pairs, for `ConsensusLabels.losses`.
        """

    def predict(self, rgb: Tensor, ir: Tensor, threshold: float | None = None) -> list[Detections]:
        """Return each pair's detections that score at least `threshold`, after NMS."""

    def predict_targets(self, rgb: Tensor, ir: Tensor, threshold: float) -> Targets:
        """Return `Targets.stack` of `predict`'s detections, possibly with more padding."""
