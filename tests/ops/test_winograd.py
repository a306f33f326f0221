import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from act.ops.winograd import run_winograd_conv, transform_winograd_weight


@pytest.mark.parametrize("size", [(1, 1), (8, 12), (9, 6)])
def test_winograd_conv_matches_direct_conv(size):
    inputs, weight, bias = torch.randn(2, 5, *size), torch.randn(7, 5, 3, 3), torch.randn(7)
    actual = run_winograd_conv(inputs, transform_winograd_weight(weight), bias)
    assert_close(actual, F.conv2d(inputs, weight, bias, padding=1), atol=2e-4, rtol=0)
