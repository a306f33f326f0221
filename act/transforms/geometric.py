"""Geometric transforms. Each maps a whole pair, so both modalities always get the same geometry."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from act.errors import InputError
from act.structures import Labels, Pair

if TYPE_CHECKING:  # an exported file runs without torch, which `deferred` imports
    from act.transforms.deferred import DeferredPair


class ResizePair:
    """Resizes a pair, and keeps its aspect ratio. Exactly one argument must be set.

    Args:
        size: The output's (width, height) in pixels. The right or the bottom is padded to fill it.
        scale: The factor by which both axes are scaled.
    """

    def __init__(self, size: Sequence[int] | None = None, scale: float | None = None) -> None:
        if (size is None) == (scale is None):
            raise InputError(
                f"ResizePair takes either size or scale, got size={size} and scale={scale}: "
                "set exactly one of them"
            )
        self.size = size
        self.scale = scale or 1.0

    def __call__(self, pair: Pair, rng: np.random.Generator) -> Pair:
        scale = self.scale if self.size is None else min(np.divide(self.size, pair.size))
        pair = pair.apply_resize(*(max(1, round(length * scale)) for length in pair.size))
        if self.size is None or pair.size == tuple(self.size):
            return pair
        return pair.apply_crop(0, 0, *self.size)


class FlipPair:
    """Random flip. The three cases are mutually exclusive.

    Args:
        horizontal: The probability of a horizontal flip only.
        vertical: The probability of a vertical flip only.
        both: The probability of both flips.
    """

    def __init__(
        self, horizontal: float = 0.25, vertical: float = 0.25, both: float = 0.25
    ) -> None:
        self.cumulative_probabilities = np.cumsum([horizontal, vertical, both])

    def __call__(self, pair: Pair, rng: np.random.Generator) -> Pair:
        case = np.searchsorted(self.cumulative_probabilities, rng.random(), side="right")
        return pair.apply_flip(horizontal=case in (0, 2), vertical=case in (1, 2))


class TurnPair:
    """Random rotation about the image's centre.

    Args:
        degrees: The angle is drawn uniformly from ±`degrees`.
        probability: The probability that a pair is rotated.
    """

    def __init__(self, degrees: float = 25, probability: float = 0.6) -> None:
        self.max_degrees = degrees
        self.probability = probability

    def __call__(self, pair: Pair, rng: np.random.Generator) -> Pair:
        if rng.random() >= self.probability:
            return pair
        return pair.apply_rotation(rng.uniform(-self.max_degrees, self.max_degrees))


class CropPair:
    """Random square crop.

    Args:
        side: The minimum and maximum side length in pixels, between which it is log-uniform.
        around_objects: The fraction of crops that contain the centre of a random IR box. The rest
            contain a uniformly random point.
    """

    def __init__(self, side: Sequence[int], around_objects: float = 0.8) -> None:
        self.log_side_length_range = np.log(side)
        self.object_crop_probability = around_objects

    def __call__(self, pair: Pair, rng: np.random.Generator) -> Pair:
        return self.crop_around(pair, pair.ir_labels.objects, rng)

    def crop_around[AnyPair: (Pair, "DeferredPair")](
        self, pair: AnyPair, objects: Labels, rng: np.random.Generator
    ) -> AnyPair:
        """Crop `pair` as if `objects` were its IR boxes. Its own labels are kept."""
        side_length = round(np.exp(rng.uniform(*self.log_side_length_range)))
        if objects and rng.random() < self.object_crop_probability:
            point = objects.boxes[rng.integers(len(objects)), :2]
        else:
            point = rng.random(2) * pair.size
        corner = point - rng.uniform(0.15, 0.85, 2) * side_length
        left, top = (
            int(max(min(start, image_length - side_length), 0))
            for start, image_length in zip(corner, pair.size, strict=True)
        )
        return pair.apply_crop(left, top, side_length, side_length)
