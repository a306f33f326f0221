import math
import sys

import pytest
import shapely
import torch
import torchvision
from mmcv.ops import (
    active_rotated_filter,
    box_iou_rotated,
    deform_conv2d,
    diff_iou_rotated_2d,
    nms,
    nms_rotated,
    roi_align,
    roi_align_rotated,
    roi_pool,
    rotated_feature_align,
    sigmoid_focal_loss,
)
from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss
from mmrotate.models.utils import ORConv2d
from torch.testing import assert_close

from act.ops import aligned_iou, compute_box_corners, rotate_filters

BOXES = torch.tensor([[0.0, 0, 4, 2, 0], [2, 0, 4, 2, 0], [50, 0, 4, 2, 0]])
SCORES = torch.tensor([0.5, 0.9, 0.7])


def test_box_iou_rotated_computes_pairwise_iou():
    assert box_iou_rotated(BOXES[:1], BOXES)[0].tolist() == pytest.approx([1, 1 / 3, 0])


def test_box_iou_rotated_computes_aligned_iof():
    assert box_iou_rotated(BOXES[:1], BOXES[1:2], "iof", aligned=True).tolist() == [0.5]


def test_nms_rotated_suppresses_the_lower_score():
    assert nms_rotated(BOXES, SCORES, 0.3)[1].tolist() == [1, 2]


def test_nms_rotated_suppresses_only_within_a_label():
    assert nms_rotated(BOXES, SCORES, 0.3, torch.tensor([0, 1, 1]))[1].tolist() == [1, 2, 0]


def test_sigmoid_focal_loss_matches_the_python_implementation():
    """MMDetection's heads call this operator on a GPU."""
    logits = torch.randn(5, 3, requires_grad=True)
    classes = torch.tensor([0, 2, 3, 1, 3])
    actual = sigmoid_focal_loss(logits, classes, 2.0, 0.25, None, "sum")
    expected = py_sigmoid_focal_loss(logits, torch.eye(4)[classes, :3], reduction="sum")
    assert_close(actual, expected)
    assert_close(torch.autograd.grad(actual, logits), torch.autograd.grad(expected, logits))


def assert_same_values_and_gradients(actual, expected, inputs):
    assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    output_gradient = torch.randn_like(expected)
    gradients = (
        torch.autograd.grad(output, inputs, output_gradient) for output in (actual, expected)
    )
    assert_close(*gradients, atol=1e-3, rtol=1e-3)


def generate_boxes(count):
    return torch.rand(count, 5) * torch.tensor([12, 12, 9, 9, 6]) + torch.tensor([0, 0, 3, 3, 0])


def test_diff_iou_rotated_matches_shapely(device):
    first, second = generate_boxes(60), generate_boxes(60)
    second[:10] = first[:10]  # coincident vertices
    a, b = (shapely.polygons(compute_box_corners(boxes).numpy()) for boxes in (first, second))
    expected = shapely.area(shapely.intersection(a, b)) / shapely.area(shapely.union(a, b))
    assert (expected == 0).any()
    actual = diff_iou_rotated_2d(first[None].to(device), second[None].to(device))
    assert actual[0].tolist() == pytest.approx(expected, abs=1e-4)


def test_diff_iou_rotated_has_the_gradient_of_the_exact_iou(device):
    first, second = (generate_boxes(40)[None].to(device).requires_grad_() for _ in range(2))
    assert_same_values_and_gradients(
        diff_iou_rotated_2d(first, second), aligned_iou(first, second), [first, second]
    )


@pytest.mark.parametrize(("offset", "expected"), [(0, [1, 0]), (1, [1])])
def test_nms_counts_the_last_pixel_with_an_offset(offset, expected):
    boxes = torch.tensor([[0.0, 0, 2, 2], [1, 0, 3, 2]])  # the IoU is 1/3, or 1/2 with the offset
    assert nms(boxes, SCORES[:2], 0.4, offset)[1].tolist() == expected


@pytest.mark.parametrize("aligned", [True, False])
@pytest.mark.parametrize("sampling_ratio", [0, 2])
def test_roi_align_matches_torchvision(sampling_ratio, aligned):
    features = torch.randn(2, 3, 9, 12, requires_grad=True)
    rois = torch.tensor(
        [[1, 3.3, 2, 41, 30.5], [0, -9, 20, 13, 45], [1, 8, 8, 9, 10], [0, 5, 5, 5, 5]]
    )
    settings = (2, 3), 0.25, sampling_ratio
    actual = roi_align(features, rois, *settings, "avg", aligned)
    expected = torchvision.ops.roi_align(features, rois, *settings, aligned)
    assert_same_values_and_gradients(actual, expected, features)


@pytest.mark.parametrize(("clockwise", "quarter_turns"), [(True, 1), (False, -1)])
def test_roi_align_rotated_by_a_right_angle_matches_torchvision(clockwise, quarter_turns):
    features = torch.randn(1, 2, 9, 12, requires_grad=True)
    rois = torch.tensor([[0, 20, 17, 22, 10, math.pi / 2]])
    actual = roi_align_rotated(features, rois, 3, 0.25, 0, True, clockwise)
    upright = torchvision.ops.roi_align(
        features, torch.tensor([[0.0, 15, 6, 25, 28]]), 3, 0.25, 0, True
    )
    assert_same_values_and_gradients(actual, upright.rot90(quarter_turns, (2, 3)), features)


def test_deform_conv_matches_torchvision():
    shapes = (2, 4, 7, 9), (2, 2 * 2 * 6, 4, 7), (6, 2, 3, 2)
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    settings = (2, 1), (1, 0), (1, 2)  # the stride, the padding and the dilation
    actual = deform_conv2d(*inputs, *settings, 2, 2)
    expected = torchvision.ops.deform_conv2d(*inputs, None, *settings)
    assert_same_values_and_gradients(actual, expected, inputs)


@pytest.mark.parametrize(("points", "expected_sum"), [(1, 12.5), (5, 62.5)])
def test_rotated_feature_align_adds_the_features_at_the_transposed_centre(points, expected_sum):
    """The value in row i and column j is 10·i + j, and a box's corners have the centre's mean."""
    features = (10 * torch.arange(4.0)[:, None] + torch.arange(5.0))[None, None].requires_grad_()
    boxes = torch.tensor([8.0, 20, 8, 6, 0.4]).repeat(20, 1)
    boxes[0, 0] = -30  # outside the map
    output = rotated_feature_align(features, boxes, 1 / 8, points)
    assert (output - features).flatten().tolist() == pytest.approx([0] + 19 * [expected_sum])
    output.sum().backward()
    assert features.grad.sum().item() == pytest.approx(20 + 19 * points)


def test_active_rotated_filter_matches_rotate_filters():
    weight = torch.randn(2, 3, 1, 3, 3, requires_grad=True)
    actual = active_rotated_filter(weight, ORConv2d(3, 2, arf_config=(1, 8)).indices)
    assert_same_values_and_gradients(actual, rotate_filters(weight[:, :, 0]), weight)


@pytest.mark.skipif(hasattr(sys.modules["mmcv._ext"], "__file__"), reason="MMCV is compiled")
def test_missing_operator_raises_an_error_that_names_it():
    with pytest.raises(NotImplementedError, match="roi_pool_forward"):
        roi_pool(torch.ones(1, 1, 4, 4), torch.tensor([[0.0, 0, 0, 2, 2]]), 2)
