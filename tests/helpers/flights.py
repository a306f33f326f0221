"""A predictor that works at one scale and polarity only, and flights for it."""

import cv2
import numpy as np
import torch

from act.inference.flights.stream import AdaptivePredictor, NamedPair
from act.ops import pairwise_iou
from tests.helpers.aerial_images import make_aerial_pair
from tests.helpers.blob_predictor import BlobPredictor, detect_blobs

SIZE = 400, 300
GRID = [(x, y) for x in range(40, 400, 80) for y in range(40, 300, 72)]
CENTRES = (GRID + np.random.default_rng(0).integers(-14, 15, (len(GRID), 2))).tolist()
BOXES = torch.tensor([(x, y, 24.0, 12, 0) for x, y in CENTRES])


class FusingPredictor(BlobPredictor):
    """Detects white shapes about 24 px long that both images show, unless one image is black."""

    def __init__(self, has_fallback=True, **resize):
        super().__init__(SIZE, **resize or dict(scale=1.0))
        self._has_fallback = has_fallback

    @property
    def has_fallback(self):
        return self._has_fallback

    def predict_batch(self, pairs, threshold):
        self.input_sizes += [pair.size for pair in pairs]
        return [self._detect_vehicles(pair) for pair in pairs]

    def _detect_vehicles(self, pair):
        images = [image for image in (pair.rgb, pair.ir) if image.any() or not self.has_fallback]
        detections = detect_blobs(np.min(images or [pair.ir], 0))
        lengths = detections.boxes[:, 2:4].amax(1)
        detections = detections._replace(scores=torch.where(lengths < 30, 0.9, 0.4))
        return detections.select((lengths > 19) & (lengths < 40))


def make_flight(pair_count=2):
    """Return aligned pairs of scenes without white or black, except vehicles at `BOXES`."""
    pairs = []
    for seed in range(pair_count):
        images = [70 + cv2.resize(image, SIZE) * 0.45 for image in make_aerial_pair(seed)]
        for image in images:
            for x, y in CENTRES:
                image[y - 6 : y + 6, x - 12 : x + 12] = 255
        pairs.append(tuple(image.astype(np.uint8) for image in images))
    return pairs


def warp_image(image, zoom=1.0, shift=0, degrees=0):
    matrix = cv2.getRotationMatrix2D(np.divide(SIZE, 2), degrees, zoom)
    matrix[0, 2] += shift
    return cv2.warpAffine(image, matrix, SIZE, borderValue=(90, 100, 110))


def predict_flight(predictor, pairs, **options):
    """Return the (detections, adaptation) of each of `pairs`."""
    named_pairs = (NamedPair(None, f"flight/{index}", *pair) for index, pair in enumerate(pairs))
    stream = AdaptivePredictor(predictor).predict_stream(named_pairs, **options)
    return [result[1:] for result in stream]


def count_found(detections, scale=1):
    """Return how many of `BOXES`, in an image resized by `scale`, were detected."""
    ious = pairwise_iou(BOXES * torch.tensor([scale] * 4 + [1]), detections.to_tensors().boxes)
    return int((ious > 0.6).any(1).sum())
