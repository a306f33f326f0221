import numpy as np
import pytest
from numpy.testing import assert_array_equal

from act.structures.detections import Detections


@pytest.mark.parametrize("is_class_agnostic", [False, True])
def test_nms_of_arrays_matches_nms_of_tensors(is_class_agnostic):
    rng = np.random.default_rng(0)
    boxes = np.float32(rng.random((400, 5)) * (200, 200, 60, 30, 3) + (3000, 3000, 2, 2, 0))
    boxes[:50] = boxes[50:100] + rng.normal(0, 1e-4, (50, 5))
    detections = Detections(boxes, np.float32(rng.random(400).round(2)), rng.integers(3, size=400))
    actual = detections.apply_nms(0.25, is_class_agnostic)
    expected = detections.to_tensors().apply_nms(0.25, is_class_agnostic)
    assert 50 < len(actual.scores) < 350
    for actual_values, expected_values in zip(actual, expected.to_arrays(), strict=True):
        assert_array_equal(actual_values, expected_values)


def test_nms_keeps_small_box_in_large_one_and_degenerate_boxes():
    sizes = [(40, 20), (38, 20), (10, 5), (40, 0), (0, 0), (np.nan, 5)]
    boxes = np.float32([(50, 50, *size, 0.3) for size in sizes])
    detections = Detections(boxes, np.arange(6, 0, -1), np.zeros(6, int))
    assert detections.apply_nms(0.25).scores.tolist() == [6, 4, 3, 2, 1]
