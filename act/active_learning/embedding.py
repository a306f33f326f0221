"""Scene embeddings and rough vehicle counts from an ImageNet classifier."""

from typing import Any, NamedTuple

import cv2
import numpy as np
import timm
import torch
import torch.nn.functional as F
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor

from act.models.pretrained import load_pretrained_weights
from act.runtime.device import enable_autocast

CLASSIFIER_NAME = "convnext_atto.d2_in1k"
# ImageNet's cars, vans, trucks and buses, from "ambulance" to "trolleybus".
_OBJECT_CLASS_INDICES = [
    *(407, 436, 468, 511, 555, 565, 569, 581, 609, 627, 654, 656),
    *(675, 705, 717, 734, 751, 757, 779, 817, 864, 867, 874),
]
# The margin of their mean logit over that of all classes at which a vehicle has probability 0.5.
_LOGIT_MARGIN = 3.0
_MIN_SIDE_LENGTH = 32  # the classifier's stride


class SceneEmbedding(NamedTuple):
    """An image's average-pooled features (D), and an estimate of its number of vehicles."""

    embedding: np.ndarray
    object_count: float


class SceneEmbedder:
    """An ImageNet classifier that is applied at every position of an image.

    Args:
        device: The device that it runs on.
        side_length: The length in pixels to which an image's longer side is resized. Small
            vehicles are found from about 1,000.
        weights_path: The classifier's timm weights. By default they are downloaded.
    """

    def __init__(
        self, device: torch.device, side_length: int, weights_path: str | None = None
    ) -> None:
        self.device = device
        self.side_length = side_length
        with load_pretrained_weights(CLASSIFIER_NAME, weights_path) as timm_arguments:
            self.network: Any = timm.create_model(CLASSIFIER_NAME, **timm_arguments).eval()
        self.network.to(device).to(memory_format=torch.channels_last)

    def preprocess_image(self, image: np.ndarray) -> Tensor:
        """Resize and normalise an RGB image (H, W, 3) uint8, to (h, w, 3) float32 on the CPU."""
        scale = self.side_length / max(image.shape[:2])
        size = [max(round(scale * length), _MIN_SIDE_LENGTH) for length in image.shape[1::-1]]
        interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
        image = cv2.resize(image, size, interpolation=interpolation)
        std = np.array(IMAGENET_DEFAULT_STD)
        matrix = np.column_stack([np.diag(1 / 255 / std), -np.array(IMAGENET_DEFAULT_MEAN) / std])
        return torch.from_numpy(cv2.transform(image.astype(np.float32), matrix))

    @torch.no_grad()
    def __call__(self, image: Tensor) -> SceneEmbedding:
        """Embed an image from `preprocess_image`."""
        with enable_autocast(self.device, "auto"):
            batch = image.to(self.device)[None].permute(0, 3, 1, 2)
            feature_map = self.network.forward_features(batch)
            # (positions, D, 1, 1): each position is classified as if it were an image.
            cell_features = feature_map[0].flatten(1).T[..., None, None]
            logits = self.network.forward_head(cell_features).float()
        margins = logits[:, _OBJECT_CLASS_INDICES].mean(1) - logits.mean(1)
        margins = margins.view(1, *feature_map.shape[2:])
        peaks = margins[margins == F.max_pool2d(margins, 3, 1, 1)]
        return SceneEmbedding(
            cell_features.float().mean(0).flatten().cpu().numpy(),
            float((2 * (peaks - _LOGIT_MARGIN)).sigmoid().sum()),
        )
