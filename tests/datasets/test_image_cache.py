from types import SimpleNamespace

import numpy as np
import pytest

from act.datasets.image_cache import ImageCache
from act.errors import CorruptImageError


def build_cache(capacity_bytes, decoded_stems):
    def decode(stem):
        decoded_stems.append(stem)
        if stem == "corrupt":
            raise CorruptImageError("corrupt.png is truncated")
        return tuple(np.zeros((2, 10, 10, 3), np.uint8))  # 600 bytes

    return ImageCache(SimpleNamespace(images=decode), capacity_bytes)


def test_load_all_skips_corrupt_pairs():
    assert list(build_cache(1800, []).load_all(["a", "corrupt", "b"], 1800)) == ["a", "b"]


@pytest.mark.parametrize(("capacity_bytes", "max_bytes"), [(1799, 9999), (9999, 1799)])
def test_load_all_rejects_a_large_set_after_one_pair(capacity_bytes, max_bytes):
    decoded_stems = []
    assert build_cache(capacity_bytes, decoded_stems).load_all(["a", "b", "c"], max_bytes) == {}
    assert decoded_stems == ["a"]
