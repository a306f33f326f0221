"""Real pairs with synthetic, known RGB-to-IR offsets, for evaluating alignment."""

import zlib
from typing import Any

import cv2
import numpy as np
from mmrotate.registry import DATASETS

from act.datasets.build import build_source
from act.datasets.source import PairSource
from act.structures import Labels

_TYPICAL_WAVELENGTH = 900  # of a displacement field, in pixels


class DisplacementField:
    """A smooth random field of displacements, from `min_length` to `max_length` pixels long.

    The direction is uniformly distributed at every point, so the expected displacement is zero.
    """

    def __init__(self, rng: np.random.Generator, min_length: float, max_length: float) -> None:
        self.min_length = min_length
        self.max_length = max_length
        wave_vectors = rng.normal(0, 2 * np.pi / _TYPICAL_WAVELENGTH, (2, 2))
        self.wave_vectors = wave_vectors.astype(np.float32)
        self.phases = rng.uniform(0, 2 * np.pi, 2).astype(np.float32)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """Return the displacement (..., 2) at each of `points` (..., 2), as (x, y) in pixels."""
        angle, length_phase = np.moveaxis(points @ self.wave_vectors + self.phases, -1, 0)
        length_range = self.max_length - self.min_length
        length = self.min_length + length_range * (1 + np.sin(length_phase)) / 2
        return np.stack([length * np.cos(angle), length * np.sin(angle)], -1)


@DATASETS.register_module()
class WarpedPairs(PairSource):
    """A wrapper that displaces each IR image, with its boxes, by a separate `DisplacementField`.

    Args:
        root: The `root` of the wrapped source.
        source: The config of the wrapped source.
        low: The minimum displacement in pixels.
        high: The maximum displacement in pixels.
        seed: The seed of the fields. With the stem, it determines a pair's field.
    """

    offsets_known = True

    def __init__(
        self, root: str, source: dict[str, Any], low: float = 2.0, high: float = 7.0, seed: int = 0
    ) -> None:
        self.source = build_source(dict(source, root=root))
        self.classes = self.source.classes
        self.tail = self.source.tail
        self.min_length = low
        self.max_length = high
        self.seed = seed

    def _make_field(self, stem: str) -> DisplacementField:
        rng = np.random.default_rng([self.seed, zlib.crc32(stem.encode())])
        return DisplacementField(rng, self.min_length, self.max_length)

    def stems(self, split: str) -> list[str]:
        """Return the wrapped source's stems of `split`."""
        return self.source.stems(split)

    def has_labels(self, stem: str) -> bool:
        """Return whether the wrapped source has labels for the pair."""
        return self.source.has_labels(stem)

    def images(self, stem: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the unchanged RGB image and the displaced IR image, both (H, W, 3) uint8."""
        rgb, ir = self.source.images(stem)
        pixels = np.indices(ir.shape[:2], np.float32)[::-1].transpose(1, 2, 0)
        x, y = cv2.split(pixels - self._make_field(stem)(pixels + 0.5))
        return rgb, cv2.remap(ir, x, y, cv2.INTER_CUBIC, None, cv2.BORDER_REFLECT)

    def labels(self, stem: str) -> tuple[Labels, Labels]:
        """Return the unchanged RGB labels, and the IR labels with displaced centres."""
        rgb, ir = self.source.labels(stem)
        field = self._make_field(stem)
        boxes = ir.boxes.copy()
        # The field is defined at the destination of each pixel, so the new centre p solves
        # p = centre + field(p), by fixed-point iteration.
        for _ in range(3):
            boxes[:, :2] = ir.boxes[:, :2] + field(boxes[:, :2])
        return rgb, Labels(boxes, ir.classes)
