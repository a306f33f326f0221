import math

import pytest
import torch
from torch.testing import assert_close

from act.ops import rotated_roi_align


@pytest.fixture
def box(device):
    return torch.tensor([[32.0, 32, 16, 8, math.pi / 2]], device=device, requires_grad=True)


@pytest.fixture
def ramp_roi(box, device):
    """The 2×2 bins of `box` in the second image of a batch, whose values are x in cells."""
    ramp = (torch.arange(16.0, device=device) + 0.5).expand(16, 16)
    features = torch.stack([0 * ramp, ramp])[:, None]
    return rotated_roi_align(features, box, torch.tensor([1], device=device), stride=4, size=2)


def test_rotated_roi_align_matches_reference(reference, device):
    values = reference("rotated_ops", device)
    image_indices, boxes = values["roi_boxes"][:, 0].long(), values["roi_boxes"][:, 1:]
    actual = rotated_roi_align(values["roi_features"], boxes, image_indices, 8)
    assert_close(actual, values["roi_output"], atol=2e-5, rtol=0)


def test_rotated_roi_align_interpolates_a_ramp(ramp_roi):
    assert_close(ramp_roi.cpu(), torch.tensor([[[[8.5, 8.5], [7.5, 7.5]]]]))


def test_rotated_roi_align_passes_gradients_to_the_box(ramp_roi, box):
    ramp_roi.mean().backward()
    assert_close(box.grad[0, :2].cpu(), torch.tensor([0.25, 0]))


def test_rotated_roi_align_accepts_empty_inputs(device):
    features, boxes = torch.ones(1, 2, 4, 4, device=device), torch.zeros(0, 5, device=device)
    assert rotated_roi_align(features, boxes, boxes[:, 0].long(), 8).shape == (0, 2, 7, 7)
