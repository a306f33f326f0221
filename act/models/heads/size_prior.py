"""A prior over the box sizes of each class, for images with one ground sample distance."""

import torch
from mmrotate.registry import MODELS
from torch import Tensor, nn

# Of the log length of the most frequent class. It is about 0.1 in VEDAI, whose images have one
# scale, and above 0.3 in ATR-UMOD, whose altitudes and viewing angles vary.
_MAX_LOG_LENGTH_STD = 0.15
_MIN_OBJECT_COUNT = 20  # of that class
_POOLED_SAMPLE_COUNT = 3  # the weight, in boxes, of all classes' covariance in that of one class
_MIN_LOG_SIZE_STD = 0.05  # about the error of a predicted size
_DEGREES_OF_FREEDOM = 4


def _compute_log_sizes(boxes: Tensor) -> Tensor:
    """Return the logs (N, 2) of the long and the short edge of `boxes` (N, 5)."""
    w, h = boxes[:, 2].log(), boxes[:, 3].log()
    return torch.stack([torch.maximum(w, h), torch.minimum(w, h)], 1)


@MODELS.register_module()
class SizePrior(nn.Module):
    """A score factor that is 1 at a class's typical size, and falls like a Student-t density.

    RoI crops hide the size of an object, which tells a car from a pickup if all images have one
    scale. Until `fit` finds that they do, every factor is 1.

    Args:
        power: The exponent of the density.
        min_factor: The lower bound, so that a flight at another altitude still has detections.
    """

    means: Tensor
    precisions: Tensor

    def __init__(self, num_classes: int, power: float = 0.3, min_factor: float = 0.5) -> None:
        super().__init__()
        self.power = power
        self.min_factor = min_factor
        self.register_buffer("means", torch.zeros(num_classes, 2))
        self.register_buffer("precisions", torch.zeros(num_classes, 2, 2))

    def fit(self, boxes: Tensor, classes: Tensor) -> bool:
        """Estimate the sizes of `classes` (N) from `boxes` (N, 5), in the detector's pixels.

        Returns:
            Whether the images have one scale. If not, or for a class without boxes, factors are 1.
        """
        self.precisions.zero_()
        log_sizes = _compute_log_sizes(boxes)
        lengths = log_sizes[classes == classes.bincount(minlength=1).argmax(), 0]
        if len(lengths) < _MIN_OBJECT_COUNT or lengths.std() > _MAX_LOG_LENGTH_STD:
            return False
        pooled_scatter = _POOLED_SAMPLE_COUNT * log_sizes.T.cov()
        for class_index in classes.unique().tolist():
            samples = log_sizes[classes == class_index]
            residuals = samples - samples.mean(0)
            covariance = (residuals.T @ residuals + pooled_scatter) / (
                len(samples) + _POOLED_SAMPLE_COUNT
            )
            self.means[class_index] = samples.mean(0)
            self.precisions[class_index] = (
                covariance + _MIN_LOG_SIZE_STD**2 * torch.eye(2)
            ).inverse()
        return True

    def forward(self, boxes: Tensor) -> Tensor:
        """Return the factors (N, classes) of `boxes` (N, 5)."""
        residuals = _compute_log_sizes(boxes)[:, None] - self.means
        distances = (residuals[..., None] * self.precisions * residuals[..., None, :]).sum((2, 3))
        exponent = -self.power * (_DEGREES_OF_FREEDOM + 2) / 2
        return ((1 + distances / _DEGREES_OF_FREEDOM) ** exponent).clamp(min=self.min_factor)
