import math

import torch
from hypothesis import given

from act.ops import align_box_angles
from tests.helpers.scenes import BOX_STRATEGY, compute_polygon_iou, to_polygon


@given(BOX_STRATEGY, BOX_STRATEGY)
def test_align_box_angles_preserves_the_rectangle(box, reference_box):
    aligned = align_box_angles(torch.tensor(box), torch.tensor(reference_box[4]))
    assert abs(aligned[4] - reference_box[4]) <= math.pi / 4 + 1e-5
    assert compute_polygon_iou(to_polygon(aligned), to_polygon(box)) > 0.999
