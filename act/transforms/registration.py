"""Test-time correction of a translation between the RGB and the IR image."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from act.calibration.registration import (
    MIN_CORRELATION,
    compute_edge_directions,
    estimate_local_offsets,
)
from act.structures import Pair
from act.structures.pair import make_affine

_DOWNSCALE_FACTOR = 4


def _compute_coarse_edges(image: np.ndarray, width: int, height: int) -> np.ndarray:
    # Cropping makes the factor an integer, for which resizing is far faster.
    image = image[: height * _DOWNSCALE_FACTOR, : width * _DOWNSCALE_FACTOR]
    return compute_edge_directions(cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA))


class RealignRgb:
    """Registers RGB to IR by a translation, if their edges correlate clearly at a large offset.

    It is meant for inference: the IR image and the boxes do not change.

    Args:
        tolerance: The largest offset, in pixels, that is left uncorrected. A detector has learnt
            to tolerate the small offsets of its training pairs.
        reach: The search radius along each axis, in pixels.
    """

    def __init__(self, tolerance: float = 8, reach: int = 32) -> None:
        self.tolerance = tolerance
        self.search_radius = reach

    def rescale(self, factor: float) -> "RealignRgb":
        """Return the equivalent transform for images that are resized by `factor`."""
        return RealignRgb(factor * self.tolerance, round(factor * self.search_radius))

    def __call__(self, pair: Pair, rng: np.random.Generator) -> Pair:
        width, height = (length // _DOWNSCALE_FACTOR for length in pair.size)
        search_radius = self.search_radius // _DOWNSCALE_FACTOR + 1
        patch_radius = min(width, height) // 2 - search_radius
        if pair.rgb is pair.ir or patch_radius < 2 * search_radius:
            return pair
        (offset,), (correlation,) = estimate_local_offsets(
            _compute_coarse_edges(pair.rgb, width, height),
            _compute_coarse_edges(pair.ir, width, height),
            np.array([(width, height)]) // 2,
            patch_radius,
            search_radius,
        )
        x, y = offset * _DOWNSCALE_FACTOR
        if correlation < MIN_CORRELATION or np.hypot(x, y) <= self.tolerance:
            return pair
        matrix = make_affine(x=round(x), y=round(y))[:2]
        rgb = cv2.warpAffine(
            pair.rgb, matrix, pair.size, flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE
        )
        return replace(pair, rgb=rgb)


def remove_registration(geometry: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the transform configs of `geometry`, without `RealignRgb` and `None` entries."""
    return [config for config in geometry if config and config["type"] != RealignRgb.__name__]
