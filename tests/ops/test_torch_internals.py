"""Each wrapper gives the same result with and without the private API."""

from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from act.ops.torch_internals import (
    ConvSettings,
    backpropagate_softmax_,
    clone_tensors,
    get_tensor_version,
    pack_conv_weight,
    run_fused_conv,
)


@pytest.fixture(params=[True, False], ids=["private", "fallback"])
def has_private_api(request, monkeypatch):
    if not request.param:
        monkeypatch.delattr(torch, "_foreach_copy_")
        monkeypatch.delattr(torch, "_softmax_backward_data")
        monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace())
    return request.param


def test_clone_tensors_returns_independent_copies(has_private_api):
    tensors = [torch.ones(2), torch.ones(3, dtype=torch.int64)]
    copies = clone_tensors(tensors)
    tensors[0].zero_()
    assert [copy.tolist() for copy in copies] == [[1, 1], [1, 1, 1]]


def test_get_tensor_version_changes_on_modification():
    tensor = torch.ones(2)
    without_counter = SimpleNamespace(is_inference=tensor.is_inference, double=tensor.double)
    for candidate in (tensor, without_counter):
        version = get_tensor_version(candidate)
        assert get_tensor_version(candidate) == version
        tensor.add_(1)
        assert get_tensor_version(candidate) != version


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-6), (torch.bfloat16, 0.01)])
def test_backpropagate_softmax_equals_autograd(has_private_api, dtype, tolerance):
    logits = torch.randn(4, 7, requires_grad=True)
    probabilities = logits.softmax(1)
    gradient = torch.randn(4, 7)
    (expected,) = torch.autograd.grad(probabilities, logits, gradient)
    gradient = gradient.to(dtype)
    backpropagate_softmax_(gradient, probabilities.detach().to(dtype))
    assert_close(gradient.float(), expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("has_shortcut", [False, True])
def test_run_fused_conv_equals_separate_operators(has_private_api, relu, has_shortcut):
    inputs = torch.randn(2, 4, 9, 8).contiguous(memory_format=torch.channels_last)
    weight = torch.randn(6, 2, 3, 3)
    bias = torch.randn(6)
    settings = ConvSettings(padding=[1, 2], stride=[2, 1], dilation=[1, 2], groups=2)
    expected = F.conv2d(inputs, weight, bias, **settings._asdict())
    shortcut = torch.randn_like(expected) if has_shortcut else None
    if has_shortcut:
        expected += shortcut
    if relu:
        expected.relu_()

    packed_weight = pack_conv_weight(weight, settings, inputs.shape)
    assert has_private_api or packed_weight is weight
    actual = run_fused_conv(inputs, packed_weight, bias, settings, relu, shortcut)
    assert_close(actual, expected, atol=1e-5, rtol=1e-5)
