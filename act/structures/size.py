"""Image sizes."""

import numpy as np

Size = tuple[int, int]  # (width, height) in pixels
_ASPECT_RATIO_TOLERANCE = 0.01


def get_image_size(image: np.ndarray) -> Size:
    """Return the (width, height) of an (H, W) or (H, W, C) array."""
    return image.shape[1], image.shape[0]


def has_same_aspect_ratio(a: Size, b: Size) -> bool:
    """Return whether the aspect ratios of two sizes differ by at most 1%."""
    return abs(a[0] * b[1] / (a[1] * b[0]) - 1) <= _ASPECT_RATIO_TOLERANCE


def format_size(size: Size) -> str:
    """Format a size as "640×512"."""
    return f"{size[0]}×{size[1]}"
