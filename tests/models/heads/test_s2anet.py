import math

import pytest
import torch
from mmrotate.models.task_modules.coders import DeltaXYWHTRBBoxCoder
from mmrotate.structures import RotatedBoxes
from torch.testing import assert_close

from act.models.heads.s2anet import S2ANet, assign_anchors, decode_deltas, encode_deltas
from act.structures.batch import Targets
from tests.helpers.scenes import make_labels

MMROTATE_CODER = DeltaXYWHTRBBoxCoder(
    angle_version="le135", norm_factor=1, edge_swap=False, proj_xy=True, use_box_type=False
)


def test_assign_anchors_applies_thresholds_best_anchors_and_ignored_regions():
    anchors = torch.tensor([[[x, 0.0, 10, 10, 0] for x in (0, 3, 4, 7, 100, 200)]])
    labels = make_labels(
        (0, 0, 10, 10, 0, 0),  # IoUs with the first four anchors: 1, 0.54, 0.43, 0.18
        (100, 0, 2, 2, 0, 1),  # its best anchor has a low IoU
        (900, 0, 5, 5, 0, 1),  # overlaps no anchor
        (200, 0, 4, 4, 0, -1),  # an ignored region
    )
    targets = Targets.stack([labels])
    object_indices, is_positive, is_negative = assign_anchors(anchors, targets, 0.5, 0.4)
    assert is_positive[0].tolist() == [1, 1, 0, 0, 1, 0]
    assert is_negative[0].tolist() == [0, 0, 0, 1, 0, 0]
    assert object_indices[is_positive].tolist() == [0, 0, 1]


def test_s2anet_losses_match_hand_calculation():
    # Two anchors at probability ½. The first is 0.2 widths from the object, the second far from it.
    output = torch.tensor([[[x, 0.0, 20, 10, 0, 0, 0, 0, 0, 0, 0] for x in (0, 99)]])
    targets = Targets.stack([make_labels((4, 0, 20, 10, 0, 0))])
    losses = S2ANet(1, 8).loss([output, output], targets)
    assert losses["odm_class"] == pytest.approx((0.25 + 0.75) * 0.5**2 * math.log(2))
    assert losses["fam_box"] == pytest.approx(0.2 - 0.055)


def test_decode_deltas_equals_the_mmrotate_decoder():
    anchors = torch.rand(200, 5) * torch.tensor([500, 500, 90, 90, 3])
    deltas = 3 * torch.randn(200, 5)
    expected = MMROTATE_CODER.decode(anchors, deltas)
    assert_close(decode_deltas(anchors, deltas), expected, atol=1e-3, rtol=1e-5)


def test_encode_deltas_equals_the_mmrotate_encoder():
    anchors, boxes = 1 + torch.rand(2, 200, 5) * torch.tensor([500, 500, 90, 90, 6])
    expected = MMROTATE_CODER.encode(RotatedBoxes(anchors), RotatedBoxes(boxes))
    assert_close(encode_deltas(anchors, boxes), expected, atol=1e-4, rtol=1e-4)
