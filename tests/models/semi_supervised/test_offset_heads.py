import math

import torch
from torch import tensor
from torch.testing import assert_close

from act.models.semi_supervised.cra import apply_offsets
from act.models.semi_supervised.offset_heads import OffsetCorrelation, OffsetMlp


def test_offset_mlp_predicts_in_the_frame_of_the_box():
    head = OffsetMlp(1, stride=8, size=1, hidden=4)
    head.layers[-1].bias.data[0] = 0.25  # a quarter of the box's w, along w
    region = torch.ones(1, 1, 1, 1)
    box = tensor([[0, 0, 8, 2, math.pi / 2]])
    assert_close(apply_offsets(box, head(region, region, box))[0, :2], tensor([0.0, 2]))


def measure_box_change(source_features, target_features):
    """Return the change (5) that an untrained `OffsetCorrelation` makes to a central box."""
    head = OffsetCorrelation(8, stride=4)
    head.other.load_state_dict(head.own.state_dict())
    box = tensor([[62.0, 62, 20, 10, 1]])
    source_regions = head.extract_regions(source_features, box, tensor([0]))
    target_regions = head.extract_regions(target_features, box, tensor([0]))
    return (apply_offsets(box, head(source_regions, target_regions, box)) - box)[0]


def test_offset_correlation_recovers_a_shift():
    features = torch.randn(1, 8, 32, 32)
    change = measure_box_change(features, features.roll((-1, 2), (2, 3)))
    assert_close(change, tensor([8.0, -4, 0, 0, 0]), atol=0.01, rtol=0)


def test_offset_correlation_predicts_no_shift_for_a_blank_image():
    features = torch.randn(1, 8, 32, 32)
    change = measure_box_change(features, torch.zeros_like(features))
    assert_close(change, torch.zeros(5), atol=0.01, rtol=0)
