import numpy as np
import pytest
from numpy.testing import assert_allclose

from act.transforms.geometric import TurnPair
from tests.helpers.scenes import (
    compute_centroid,
    compute_polygon_iou,
    make_labels,
    make_pair,
    to_polygon,
)


@pytest.mark.parametrize("seed", range(4))
def test_random_rotation_moves_pixels_and_boxes_together(seed):
    original = make_pair(make_labels((60, 25, 30, 8, 0.4, 0)), make_labels((55, 30, 30, 8, 0.4, 0)))
    rotated = TurnPair(40, probability=1)(original, np.random.default_rng(seed))
    polygons = [to_polygon(pair.rgb_labels.boxes[0]) for pair in (rotated, original)]
    assert compute_polygon_iou(*polygons) < 0.99
    for image, labels in ((rotated.rgb, rotated.rgb_labels), (rotated.ir, rotated.ir_labels)):
        mask = image > 127
        expected_mask = make_pair(labels, labels).ir > 0
        assert (mask & expected_mask).sum() / (mask | expected_mask).sum() > 0.88
        assert_allclose(compute_centroid(mask), labels.boxes[0, :2], atol=0.3)
