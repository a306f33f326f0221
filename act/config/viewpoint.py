"""Inferring from labelled boxes whether the camera looks straight down."""

from collections.abc import Sequence

import numpy as np

from act.structures import Labels

# The change of log size from the top of an image to its bottom. On subsets of 31 to 93 pairs, it is
# 0.32 to 0.54 for the oblique views of ATR-UMOD, and within ±0.16 for the nadir views of VEDAI.
_MAX_NADIR_SIZE_GRADIENT = 0.25
_MIN_DEGREES_OF_FREEDOM = 10


def is_nadir_view(labels: Sequence[Labels], image_heights: Sequence[int]) -> bool:
    """Return whether objects are shown to be equally large at the top and the bottom of an image.

    In an oblique view, the lower objects are nearer. Only objects of one class in one image are
    compared, so neither the altitude nor the mix of classes matters. Too few give False.

    Args:
        labels: The labels of each image.
        image_heights: The height of each image, in pixels.
    """
    groups = [
        np.stack([boxes[:, 1] / height, np.log(boxes[:, 2] * boxes[:, 3]) / 2], 1)
        for objects, height in zip((x.objects for x in labels), image_heights, strict=True)
        for boxes in (objects.boxes[objects.classes == c] for c in np.unique(objects.classes))
    ]
    degrees_of_freedom = sum(len(group) - 1 for group in groups) - 1
    if degrees_of_freedom < _MIN_DEGREES_OF_FREEDOM:
        return False
    rows, log_sizes = np.concatenate([group - group.mean(0) for group in groups]).T
    if (row_variation := rows @ rows) < 1e-6:
        return False
    gradient = rows @ log_sizes / row_variation
    residuals = log_sizes - gradient * rows
    standard_error = np.sqrt(residuals @ residuals / degrees_of_freedom / row_variation)
    return bool(abs(gradient) + standard_error < _MAX_NADIR_SIZE_GRADIENT)
