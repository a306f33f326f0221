"""The inputs that all case modules share. This imports only NumPy, and must run on Python 3.10.

Sizes are (width, height). Boxes are (N, 5) float32: cx, cy, w and h in pixels, and radians.
"""

from typing import NamedTuple

import numpy as np

IMAGE_SIZE = (640, 512)
CLASS_FREQUENCIES = [0.86, 0.05, 0.04, 0.03, 0.02]  # as in DroneVehicle
CLASS_COUNT = len(CLASS_FREQUENCIES)
_SCORE_RESOLUTION = 2**23  # float32 represents this many evenly spaced scores exactly


class EvaluationSample(NamedTuple):
    """The ground truth and the detections of one image."""

    target_boxes: np.ndarray
    target_classes: np.ndarray
    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray


def generate_image(size: tuple[int, int] = IMAGE_SIZE, channel_count: int = 3) -> np.ndarray:
    """Return uniform noise, (H, W, `channel_count`) uint8."""
    width, height = size
    return np.random.default_rng(0).integers(0, 256, (height, width, channel_count), np.uint8)


def sample_boxes(
    rng: np.random.Generator, count: int, size: tuple[int, int] = IMAGE_SIZE
) -> np.ndarray:
    """Return `count` boxes of a vehicle's size, uniformly distributed over the image."""
    return rng.uniform((0, 0, 25, 12, -0.78), (*size, 70, 30, 2.35), (count, 5)).astype(np.float32)


def sample_classes(rng: np.random.Generator, count: int) -> np.ndarray:
    """Return `count` class indices with `CLASS_FREQUENCIES`."""
    return rng.choice(CLASS_COUNT, count, p=CLASS_FREQUENCIES)


def _jitter_boxes(rng: np.random.Generator, boxes: np.ndarray, sigma: float) -> np.ndarray:
    noise = rng.normal(0, sigma, boxes.shape)
    jittered = boxes + noise * (20, 20, 0, 0, 1)
    jittered[:, 2:4] *= np.exp(noise[:, 2:4])
    return jittered.astype(np.float32)


def generate_iou_inputs(
    box_count: int = 100, size: tuple[int, int] = IMAGE_SIZE
) -> tuple[np.ndarray, np.ndarray]:
    """Return S²A-Net's anchors, 6,820 at the default `size`, and `box_count` random boxes."""
    width, height = size
    anchors = [
        (x, y, 4 * stride, 4 * stride, 0)
        for stride in (8, 16, 32, 64, 128)
        for y in range(0, height, stride)
        for x in range(0, width, stride)
    ]
    return np.array(anchors, np.float32), sample_boxes(np.random.default_rng(0), box_count, size)


def generate_nms_inputs(
    box_count: int = 5000, object_count: int = 100, size: tuple[int, int] = IMAGE_SIZE
) -> tuple[np.ndarray, np.ndarray]:
    """Return boxes and scores, clustered on `object_count` objects, or uniform if that is 0."""
    rng = np.random.default_rng(0)
    boxes = sample_boxes(rng, object_count or box_count, size)
    if object_count:
        boxes = _jitter_boxes(rng, boxes[rng.integers(object_count, size=box_count)], 0.1)
    return boxes, (rng.permutation(box_count) / box_count).astype(np.float32)


def generate_evaluation_samples(
    image_count: int = 8980, object_count: int = 160_000
) -> list[EvaluationSample]:
    """Return `image_count` samples with `object_count` objects in total.

    Each object has three detections: an accurate one, an inaccurate one and a false positive.
    """
    rng = np.random.default_rng(0)
    image_weights = rng.exponential(size=image_count)
    # All scores are distinct, because implementations order ties differently.
    detection_count = 3 * object_count
    sorted_ranks = np.sort(rng.choice(_SCORE_RESOLUTION, detection_count, replace=False))
    ranks = iter(sorted_ranks[rng.permutation(detection_count)])
    samples = []
    for count in rng.multinomial(object_count, image_weights / image_weights.sum()):
        target_boxes = sample_boxes(rng, count)
        target_classes = sample_classes(rng, count)
        boxes = np.concatenate(
            [
                _jitter_boxes(rng, target_boxes, 0.07),
                _jitter_boxes(rng, target_boxes, 0.3),
                sample_boxes(rng, count),
            ]
        )
        scores = np.sort(np.fromiter(ranks, np.float32, 3 * count))[::-1] / _SCORE_RESOLUTION
        classes = np.concatenate([target_classes, sample_classes(rng, 2 * count)])
        samples.append(EvaluationSample(target_boxes, target_classes, boxes, scores, classes))
    return samples
