from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from act.datasets.sources.warped import WarpedPairs
from tests.helpers.scenes import CLASSES, compute_centroid, make_labels, make_pair

LABELS = make_labels((40, 30, 12, 8, 0, 0))
PAIR = make_pair(LABELS, LABELS)
STEMS = [f"{number:03}" for number in range(200)]


@pytest.fixture
def source(demo):
    warped = WarpedPairs(demo, dict(type="PairFolders", classes=CLASSES, labels="labels_ir"))
    warped.source = SimpleNamespace(
        images=lambda stem: (PAIR.rgb, PAIR.ir), labels=lambda stem: (LABELS, LABELS)
    )
    return warped


def test_warped_pixels_follow_their_boxes(source):
    for stem in STEMS:
        centre = source.labels(stem)[1].boxes[0, :2]
        assert_allclose(compute_centroid(source.images(stem)[1]), centre, atol=0.1)


def test_warp_offsets_span_their_range_without_bias(source):
    offsets = [source.labels(stem)[1].boxes[0, :2] - LABELS.boxes[0, :2] for stem in STEMS]
    lengths = np.linalg.norm(offsets, axis=1)
    assert 1.99 < lengths.min() < 2.2 and 6.8 < lengths.max() < 7.01
    assert np.abs(np.mean(offsets, 0)).max() < 0.6
