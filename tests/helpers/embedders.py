"""A stand-in for `SceneEmbedder`."""

import numpy as np
import torch

from act.active_learning.embedding import SceneEmbedding


class RandomEmbedder:
    """Finds no two images similar, so that only their pixels reveal duplicates."""

    device = torch.device("cpu")

    def __init__(self, *_):
        self.rng = np.random.default_rng(0)

    def preprocess_image(self, image):
        return image

    def __call__(self, image):
        return SceneEmbedding(self.rng.normal(size=320), self.rng.uniform(1, 9))
