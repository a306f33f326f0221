import torch
import torch.nn.functional as F
from torch.testing import assert_close

from act.ops import align_conv, pool_rotations, rotate_filters

REFERENCE_TOLERANCE = dict(atol=2e-5, rtol=0)


def apply_oriented_conv(features, weight, bias):
    return F.conv2d(features, rotate_filters(weight), bias, padding=1)


def test_align_conv_matches_reference(reference, device):
    values = reference("rotated_ops", device)
    actual = align_conv(values["align_features"], values["align_boxes"], values["align_weight"], 8)
    assert_close(actual, values["align_output"], **REFERENCE_TOLERANCE)


def test_align_conv_equals_conv2d_for_axis_aligned_boxes_of_three_cells(device):
    features = torch.randn(1, 2, 4, 5, device=device)
    weight = torch.randn(3, 2, 3, 3, device=device)
    boxes = [[[[8.0 * x, 8 * y, 24, 24, 0] for x in range(5)] for y in range(4)]]
    actual = align_conv(features, torch.tensor(boxes, device=device), weight, 8)
    assert_close(actual, F.conv2d(features, weight, padding=1).relu())


def test_align_conv_is_unchanged_by_channel_grouping():
    features, weight = torch.randn(2, 64, 5, 6), torch.randn(3, 64, 3, 3)
    boxes = torch.rand(2, 5, 6, 5) * torch.tensor([48, 40, 30, 30, 3])
    extra_channel = (0, 0, 0, 0, 0, 1)  # 65 channels cannot be grouped
    expected = align_conv(F.pad(features, extra_channel), boxes, F.pad(weight, extra_channel), 8)
    assert_close(align_conv(features, boxes, weight, 8), expected, atol=1e-4, rtol=1e-4)


def test_align_conv_accepts_an_empty_batch(device):
    features, boxes = torch.ones(0, 2, 4, 4, device=device), torch.ones(0, 4, 4, 5, device=device)
    weight = torch.ones(1, 2, 3, 3, device=device)
    assert align_conv(features, boxes, weight, 8).shape == (0, 1, 4, 4)


def test_oriented_conv_matches_reference(reference, device):
    values = reference("rotated_ops", device)
    actual = apply_oriented_conv(
        values["align_features"], values["oriented_weight"][:, :, 0], values["oriented_bias"]
    )
    assert_close(actual, values["oriented_output"], **REFERENCE_TOLERANCE)
    assert_close(pool_rotations(actual), values["oriented_pooled"], **REFERENCE_TOLERANCE)


def test_pooled_oriented_conv_is_rotation_equivariant():
    features, weight, bias = torch.randn(1, 2, 5, 5), torch.randn(3, 2, 3, 3), torch.zeros(24)
    output = pool_rotations(apply_oriented_conv(features, weight, bias))
    rotated_output = pool_rotations(apply_oriented_conv(features.rot90(1, (2, 3)), weight, bias))
    assert_close(rotated_output, output.rot90(1, (2, 3)))


def test_pooled_oriented_conv_accepts_an_empty_batch(device):
    features, weight = torch.ones(0, 2, 4, 4, device=device), torch.ones(1, 2, 3, 3, device=device)
    output = apply_oriented_conv(features, weight, weight.new_zeros(8))
    assert pool_rotations(output).shape == (0, 1, 4, 4)
