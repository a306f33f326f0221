import math

import pytest
import shapely.affinity
from hypothesis import given
from hypothesis import strategies as st

from act.structures.pair import make_affine
from tests.helpers.scenes import BOX_STRATEGY, compute_polygon_iou, make_labels, to_polygon


@given(BOX_STRATEGY, st.sampled_from([-2, 0.5, 1]), st.sampled_from([-1, 1]))
def test_apply_affine_matches_shapely_for_flips_and_scales(box, scale, y_sign):
    (actual,) = make_labels((*box, 0)).apply_affine(make_affine(scale, scale * y_sign, 5, 7)).boxes
    coefficients = [scale, 0, 0, scale * y_sign, 5, 7]
    expected = shapely.affinity.affine_transform(to_polygon(box), coefficients)
    assert compute_polygon_iou(to_polygon(actual), expected) > 0.999
    assert actual[2] >= actual[3]
    assert -math.pi / 4 - 1e-6 <= actual[4] <= 3 * math.pi / 4 + 1e-6


def test_apply_affine_keeps_long_axis_and_area_under_unequal_scales():
    (box,) = make_labels((0, 0, 10, 2, math.pi / 4, 0)).apply_affine(make_affine(2, 1)).boxes
    assert box[4] == pytest.approx(math.atan(0.5))
    assert box[2] * box[3] == pytest.approx(40)
