"""Cross-Modal Consensus Mean Teacher (CMC-MT): the teacher's EMA update and its pseudo-labels."""

from mmrotate.registry import MODELS
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from act.models.detectors.protocol import TrainableDetector
from act.models.head import DenseHead, Losses
from act.structures.batch import PairBatch, Targets


def get_ema_tensors(model: nn.Module) -> list[Tensor]:
    """Return the floating-point parameters and buffers of `model`."""
    return [
        tensor for tensor in (*model.parameters(), *model.buffers()) if tensor.is_floating_point()
    ]


def update_ema(teacher: list[Tensor], student: list[Tensor], momentum: float) -> None:
    """Set teacher = momentum·teacher + (1 − momentum)·student, on lists from `get_ema_tensors`."""
    get_ema_multi_avg_fn(momentum)(teacher, student, None)


@MODELS.register_module()
class ConsensusLabels(nn.Module):
    """The pseudo-labeller of CMC-MT: the fused teacher's detections are the student's targets.

    Args:
        threshold: The minimum score of a pseudo-label.
        weight: The factor that the objective applies to the unsupervised losses.
    """

    def __init__(self, threshold: float = 0.4, weight: float = 1.0) -> None:
        super().__init__()
        self.threshold = threshold
        self.weight = weight

    def forward(self, teacher: TrainableDetector, weak: PairBatch) -> Targets:
        """Return the pseudo-labels of the weakly augmented pairs `weak`."""
        return teacher.predict_targets(weak.rgb, weak.ir, self.threshold)

    def losses(
        self, head: DenseHead, outputs: list[Tensor], teacher: TrainableDetector, weak: PairBatch
    ) -> tuple[Losses, Targets]:
        """Compute the unsupervised losses. Override this for another semi-supervised method.

        Args:
            head, outputs: The student's head, and its outputs for the strong view.
            weak: The weak view of the same pairs, which has the same geometry.

        Returns:
            The losses before `weight` is applied, and the pseudo-labels.
        """
        pseudo_labels = self(teacher, weak)
        return head.loss(outputs, pseudo_labels), pseudo_labels
