"""Decoded training images, kept in memory."""

import logging
from collections.abc import Sequence

import numpy as np
from mmengine.logging import print_log

from act.datasets.source import PairSource
from act.errors import CorruptImageError, escape_control_characters

_RECENT_PAIR_COUNT = 4  # pairs that stay decoded once the cache is full
type ImagePair = tuple[np.ndarray, np.ndarray]


def _count_bytes(rgb: np.ndarray, ir: np.ndarray) -> int:
    return rgb.nbytes if rgb is ir else rgb.nbytes + ir.nbytes


class ImageCache:
    """Keeps the first pairs that fit into `capacity_bytes`, and the few most recent ones.

    Attributes:
        corrupt_stems: The pairs that `try_load_images` could not decode.
    """

    def __init__(self, source: PairSource, capacity_bytes: float) -> None:
        self.corrupt_stems: set[str] = set()
        self._source = source
        self._capacity_bytes = self._free_bytes = capacity_bytes
        self._cached: dict[str, ImagePair] = {}
        self._recent: dict[str, ImagePair] = {}

    def load_images(self, stem: str) -> ImagePair:
        """Return the RGB and the IR image, (H, W, 3) uint8. Callers must not write into them."""
        if images := self._cached.get(stem) or self._recent.get(stem):
            return images
        images = self._source.images(stem)
        self._recent[stem] = images
        if len(self._recent) > _RECENT_PAIR_COUNT:
            del self._recent[next(iter(self._recent))]
        self._free_bytes -= _count_bytes(*images)
        if self._free_bytes >= 0:
            self._cached[stem] = images
        return images

    def try_load_images(self, stem: str) -> ImagePair | None:
        """Return the images, or None with one warning if they are corrupt.

        Unlabelled pairs are not decoded before training, so their corruption may only show here.
        """
        if stem in self.corrupt_stems:
            return None
        try:
            return self.load_images(stem)
        except CorruptImageError as error:
            self.corrupt_stems.add(stem)
            message = f"Skipping a pair: {escape_control_characters(str(error))}"
            print_log(message, "current", logging.WARNING)
            return None

    def load_all(self, stems: Sequence[str], max_bytes: float) -> dict[str, ImagePair]:
        """Return the readable pairs of `stems`, or none if they exceed `max_bytes` or the capacity.

        Decoding stops as soon as the mean size so far predicts that, so a large set costs one pair.
        """
        pairs, byte_count = {}, 0
        for stem in stems:
            if images := self.try_load_images(stem):
                pairs[stem] = images
                byte_count += _count_bytes(*images)
                if byte_count / len(pairs) * len(stems) > min(max_bytes, self._capacity_bytes):
                    return {}
        return pairs
