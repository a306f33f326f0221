import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from act.structures import IGNORED
from tests.helpers.scenes import compute_centroid, make_labels, make_pair, make_prior

RGB_LABELS = make_labels((40, 30, 20, 8, 0.5, 0))
IR_LABELS = make_labels((43, 28, 20, 8, 0.5, 0))
PRIOR = make_prior([[0.0, 0.2], [0.6, 1.0]])


@given(st.booleans(), st.booleans(), st.integers(0, 25), st.integers(0, 15), st.floats(0.5, 2))
def test_pair_transforms_move_pixels_and_boxes_together(horizontal, vertical, left, top, scale):
    pair = make_pair(RGB_LABELS, IR_LABELS).apply_crop(left, top, 64, 48)
    pair = pair.apply_flip(horizontal, vertical).apply_resize(round(64 * scale), round(48 * scale))
    for image, labels, original in (
        (pair.rgb, pair.rgb_labels, RGB_LABELS),
        (pair.ir, pair.ir_labels, IR_LABELS),
    ):
        assert_allclose(compute_centroid(image), labels.boxes[0, :2], atol=0.2)
        restored = labels.apply_affine(np.linalg.inv(pair.source_matrix))
        assert_allclose(restored.boxes, original.boxes, atol=1e-3)


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (lambda pair: pair.apply_flip(True, False), [[0.2, 0], [1, 0.6]]),
        (lambda pair: pair.apply_flip(False, True), [[0.6, 1], [0, 0.2]]),
        (lambda pair: pair.apply_flip(True, True), [[1, 0.6], [0.2, 0]]),
        (lambda pair: pair.apply_resize(30, 50), [[0, 0.2], [0.6, 1]]),
        (lambda pair: pair.apply_crop(48, 0, 48, 64), [[0.2, 0.2], [1, 1]]),
        (lambda pair: pair.apply_crop(36, 32, 48, 32), [[0.8, 1], [0.8, 1]]),
    ],
)
def test_pair_transforms_move_the_occupancy_grid(transform, expected):
    pair = transform(make_pair(RGB_LABELS, IR_LABELS, prior=PRIOR))
    assert_allclose(pair.prior.occupancy, expected)


def test_apply_crop_ignores_a_box_whose_centre_is_outside():
    labels = make_labels((10, 10, 12, 6, 0, 1), (34, 10, 12, 6, 0, 1), (80, 10, 12, 6, 0, 1))
    cropped = make_pair(labels, labels).apply_crop(0, 0, 32, 32)
    assert cropped.ir_labels.classes.tolist() == [1, IGNORED]


def test_apply_rotation_ignores_a_box_whose_centre_is_outside():
    labels = make_labels((92, 6, 30, 8, 0, 0))
    assert make_pair(labels, labels).apply_rotation(10).ir_labels.classes.tolist() == [IGNORED]
